package interop

import (
	"bytes"
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/internal/testbed/program"
	"github.com/natscout/natscout/leaf"
	"github.com/natscout/natscout/relay"
	"github.com/natscout/natscout/selector"
)

// A test's end cancels the read of an object, which can leave nats.go's handler behind.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(jsbed.ChunkHandler)) }

// inOrder returns a Config that tries servers one at a time, as listed.
func inOrder(servers ...discovery.Server) failover.Config {
	return failover.Config{
		Backends:    []discovery.Backend{static.Servers(servers...)},
		Selector:    selector.Ordered(),
		MaxParallel: 1,
		Timeout:     testbed.Patience,
	}
}

func startLeaf(t *testing.T, upstream failover.Config) *leaf.Node {
	t.Helper()
	node, err := leaf.Start(t.Context(), leaf.Config{
		Options: &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true},
		Remotes: []leaf.Remote{{Upstream: upstream}},
	})
	require.NoError(t, err)
	t.Cleanup(node.Shutdown)
	return node
}

func startRelay(t testing.TB, cfg relay.Config) *relay.Relay {
	t.Helper()
	r, err := relay.Listen(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

// freeAddr returns a loopback address that is this test's own.
func freeAddr(t *testing.T) string {
	t.Helper()
	return strings.TrimPrefix(testbed.DeadURL(t), "nats://")
}

// serve runs a program that takes a configuration file after -c, and waits
// until it listens on addrs.
func serve(t *testing.T, name, config string, addrs ...string) {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "config")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	cmd := exec.CommandContext(t.Context(), program.Find(t, name), "-c", file)
	cmd.Dir = dir
	p := program.Start(t, cmd)
	for _, addr := range addrs {
		testbed.Eventually(t, func() bool {
			select {
			case <-p.Exited():
				require.FailNow(t, name+" has exited", p.Err())
			default:
			}
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
			return err == nil && conn.Close() == nil
		}, "%s does not listen on %s", name, addr)
	}
}

func connect(t testing.TB, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(url, append(opts, nats.Timeout(testbed.Patience), nats.NoReconnect())...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// requireLinked shows that requests and replies cross in both directions.
func requireLinked(t *testing.T, a, b *nats.Conn) {
	t.Helper()
	for from, to := range map[*nats.Conn]*nats.Conn{a: b, b: a} {
		sub, err := to.Subscribe("echo."+rand.Text(), func(m *nats.Msg) {
			_ = m.Respond(m.Data) // the requester notices a lost reply
		})
		require.NoError(t, err)
		requireEcho(t, from, sub.Subject)
	}
}

// requireEcho waits for a responder on subject, and sends it a large request.
func requireEcho(t *testing.T, nc *nats.Conn, subject string) {
	t.Helper()
	testbed.Eventually(t, func() bool {
		_, err := nc.Request(subject, nil, testbed.Patience/10)
		return err == nil
	}, "no answer on %s", subject)
	payload := bytes.Repeat([]byte(rand.Text()), 10_000)
	reply, err := nc.Request(subject, payload, testbed.Patience)
	require.NoError(t, err)
	require.True(t, bytes.Equal(payload, reply.Data), "the reply differs from the request")
}
