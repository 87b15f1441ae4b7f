package interop

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/program"
	"github.com/natscout/natscout/relay"
)

func TestNodeClientThroughTheRelay(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	first := testbed.StartServer(t, testbed.WebSocket(t, testbed.WebSocketTLS(ca.ServerConfig())), testbed.UserPassword("app", "secret"))
	second := testbed.StartServer(t, testbed.Token("other-secret"))
	r := startRelay(t, relay.Config{Token: "local-token", Upstream: inOrder(
		discovery.Server{URL: first.WebSocketURL(), Settings: discovery.Settings{
			TLS:   ca.ClientConfig(),
			Login: &discovery.Login{User: "app", Password: "secret"},
		}},
		discovery.Server{URL: second.URL(), Settings: discovery.Settings{Login: &discovery.Login{Token: "other-secret"}}},
	)})
	program.Start(t, program.Node(t, "testdata/echo.js", r.Addr().String(), "local-token"))

	requireServed := func(s *testbed.Server, login nats.Option) {
		nc := connect(t, s.URL(), login)
		_, err := nc.Subscribe("name", func(m *nats.Msg) {
			_ = m.Respond([]byte(s.ID())) // the requester notices a lost reply
		})
		require.NoError(t, err)
		requireEcho(t, nc, "echo")
		reply, err := nc.Request("ask", nil, testbed.Patience)
		require.NoError(t, err)
		assert.Equal(t, s.ID(), string(reply.Data))
	}
	requireServed(first, nats.UserInfo("app", "secret"))
	first.Stop()
	requireServed(second, nats.Token("other-secret"))
}
