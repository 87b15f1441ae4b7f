package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/relay"
)

const stockServer = "nats-server-2.9"

func connectToStock(t *testing.T, addr string) *nats.Conn {
	t.Helper()
	nc := connect(t, addr)
	require.True(t, strings.HasPrefix(nc.ConnectedServerVersion(), "2.9."), "%s is version %s", stockServer, nc.ConnectedServerVersion())
	return nc
}

func TestStockLeafThroughTheRelay(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	login := testbed.LeafUserPassword("edge", "secret")
	hubs := []*testbed.Server{
		testbed.StartServer(t, testbed.LeafPort(t), testbed.WebSocket(t, testbed.WebSocketTLS(ca.ServerConfig())), login),
		testbed.StartServer(t, testbed.LeafPort(t), login),
	}
	upstream := inOrder(
		discovery.Server{URL: hubs[0].WebSocketURL(), Settings: discovery.Settings{TLS: ca.ClientConfig()}},
		discovery.Server{URL: hubs[1].LeafURL()},
	)
	upstream.Defaults.Login = &discovery.Login{User: "edge", Password: "secret"}
	r := startRelay(t, relay.Config{Upstream: upstream, Leaf: true, Token: "local-token"})
	addr := freeAddr(t)
	serve(t, stockServer, fmt.Sprintf(`
		listen: %q
		leafnodes { remotes: [{url: "nats://leaf:local-token@%s"}] }`, addr, r.Addr()), addr)

	local := connectToStock(t, addr)
	for _, hub := range hubs {
		requireLinked(t, local, connect(t, hub.URL()))
		hub.Stop()
	}
}

func TestStockHub(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]failover.Transport{
		"plain":                  {},
		"ws":                     {WebSocket: true},
		"ws compressed unmasked": {WebSocket: true, Compression: true, NoMasking: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			clients, leafs, ws := freeAddr(t), freeAddr(t), freeAddr(t)
			serve(t, stockServer, fmt.Sprintf(`
				listen: %q
				leafnodes { listen: %q, authorization { user: edge, password: secret } }
				websocket { listen: %q, no_tls: true, compression: true }`, clients, leafs, ws), clients, leafs, ws)

			hub := discovery.Server{URL: "nats://edge:secret@" + leafs}
			if want.WebSocket {
				hub.URL = "ws://edge:secret@" + ws
				hub.Settings.WebSocket = &discovery.WebSocket{Compression: want.Compression, NoMasking: want.NoMasking}
			}
			node := startLeaf(t, inOrder(hub))
			requireLinked(t, connect(t, node.ClientURL()), connectToStock(t, clients))
			assert.Equal(t, want, node.Snapshots()[0].Transport)
		})
	}
}
