package leaf_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/leaf"
	"github.com/natscout/natscout/selector"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// startHub starts a hub with a leaf node port, and a WebSocket port that can
// compress and is encrypted if cfg is not nil.
func startHub(t *testing.T, cfg *tls.Config, opts ...testbed.Option) *testbed.Server {
	t.Helper()
	base := []testbed.Option{testbed.LeafPort(t), testbed.WebSocket(t, testbed.WebSocketCompression())}
	if cfg != nil {
		base = append(base, testbed.WebSocketTLS(cfg))
	}
	return testbed.StartServer(t, append(base, opts...)...)
}

func wsCompression(on bool) testbed.Option {
	return func(o *server.Options) { o.Websocket.Compression = on }
}

// to returns a Remote that tries hubs one at a time, as listed.
func to(hubs ...discovery.Server) leaf.Remote {
	return leaf.Remote{Upstream: failover.Config{
		Backends:    []discovery.Backend{static.Servers(hubs...)},
		Selector:    selector.Ordered(),
		MaxParallel: 1,
		Timeout:     testbed.Patience,
		DeadAfter:   testbed.Patience,
	}}
}

func at(url string) discovery.Server { return discovery.Server{URL: url} }

func quiet() *server.Options {
	return &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true}
}

func start(t *testing.T, opts *server.Options, remotes ...leaf.Remote) *leaf.Node {
	t.Helper()
	node, err := leaf.Start(t.Context(), leaf.Config{Options: opts, Remotes: remotes})
	require.NoError(t, err)
	t.Cleanup(node.Shutdown)
	return node
}

func connect(t *testing.T, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(url, append(opts, nats.Timeout(testbed.Patience), nats.NoReconnect())...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// requireLinked shows that messages and requests cross in both directions.
func requireLinked(t *testing.T, a, b *nats.Conn) {
	t.Helper()
	requireFlow(t, a, b)
	requireFlow(t, b, a)
}

func requireFlow(t *testing.T, from, to *nats.Conn) {
	t.Helper()
	subject := "flow." + strings.TrimPrefix(nats.NewInbox(), nats.InboxPrefix)
	sub, err := to.SubscribeSync(subject + ".data")
	require.NoError(t, err)
	_, err = to.Subscribe(subject, func(m *nats.Msg) {
		_ = m.Respond(m.Data) // the requester notices a lost reply
	})
	require.NoError(t, err)
	// Interest crosses in order, so an answer means that both subscriptions have.
	testbed.Eventually(t, func() bool {
		reply, err := from.Request(subject, []byte("hello"), testbed.Patience/10)
		return err == nil && string(reply.Data) == "hello"
	}, "no answer across the link")

	sizes := []int{0, 1, 125, 126, 4 << 10, 64 << 10, int(from.MaxPayload()), 7}
	payload := func(size int) []byte { return bytes.Repeat([]byte("PING\r\n+"), size/7+1)[:size] }
	for _, size := range sizes {
		require.NoError(t, from.Publish(sub.Subject, payload(size)))
	}
	for _, size := range sizes {
		msg, err := sub.NextMsg(testbed.Patience)
		require.NoError(t, err)
		require.True(t, bytes.Equal(payload(size), msg.Data), "the message of %d bytes changed", size)
	}
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// recorder is a server.Logger that keeps every line.
type recorder struct {
	mu  sync.Mutex
	log strings.Builder
}

func (r *recorder) Noticef(format string, v ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(&r.log, format+"\n", v...)
}
func (r *recorder) Warnf(format string, v ...any)  { r.Noticef(format, v...) }
func (r *recorder) Errorf(format string, v ...any) { r.Noticef(format, v...) }
func (r *recorder) Fatalf(format string, v ...any) { r.Noticef("fatal: "+format, v...) }
func (r *recorder) Debugf(format string, v ...any) { r.Noticef(format, v...) }
func (r *recorder) Tracef(format string, v ...any) { r.Noticef(format, v...) }

func (r *recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}
