package relay_test

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/relay"
)

const pause = 1500 * time.Millisecond

func TestAPausedServerGetsAllThatALeavingClientSent(t *testing.T) {
	t.Parallel()
	// Whatever is sent to a closed socket resets it, and the client's system then drops what it still holds.
	s := testbed.StartServer(t, func(o *server.Options) { o.DisableShortFirstPing = true })
	path := testbed.StartProxy(t, s.HostPort())
	local := dial(t, listen(t, relay.Config{Upstream: inOrder(at(path.URL(), nil))}))
	local.logIn()

	path.Freeze()
	defer time.AfterFunc(pause, path.Thaw).Stop()
	local.send(strings.Repeat("PUB a 1000\r\n"+strings.Repeat("x", 1000)+"\r\n", 8000))
	require.NoError(t, local.Close())
	testbed.Eventually(t, func() bool {
		v, err := s.Varz(nil)
		return err == nil && v.InMsgs == 8000
	})
}

func TestAPausedClientGetsAllThatItAskedForBeforeItLeft(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t)
	local := dial(t, listen(t, relay.Config{Upstream: inOrder(at(s.URL(), nil))}))
	local.logIn()

	// The messages come back, and are more than the sockets hold.
	local.send("SUB a 1\r\n" + strings.Repeat("PUB a 100000\r\n"+strings.Repeat("x", 100_000)+"\r\n", 200) + "PING\r\n")
	require.NoError(t, local.Conn.(*net.TCPConn).CloseWrite())
	time.Sleep(pause)
	got, err := io.ReadAll(local.lines)
	require.NoError(t, err)
	assert.Equal(t, 200, strings.Count(string(got), "MSG a 1 "))
	assert.Equal(t, 1, strings.Count(string(got), "PONG\r\n"))
}
