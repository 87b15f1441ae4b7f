package natsconn_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/selector"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// inOrder returns a Config that tries servers one at a time, as listed.
func inOrder(servers ...discovery.Server) natsconn.Config {
	return natsconn.Config{
		Backends:    []discovery.Backend{static.Servers(servers...)},
		Selector:    selector.Ordered(),
		MaxParallel: 1,
		Timeout:     testbed.Patience,
	}
}

func at(url string) discovery.Server { return discovery.Server{URL: url} }

func with(url string, s discovery.Settings) discovery.Server {
	return discovery.Server{URL: url, Settings: s}
}

func login(l discovery.Login) discovery.Settings { return discovery.Settings{Login: &l} }

func connect(t *testing.T, cfg natsconn.Config, opts ...nats.Option) *natsconn.Conn {
	t.Helper()
	c, err := natsconn.Connect(t.Context(), cfg, opts...)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func connectURL(t *testing.T, url string, opts ...nats.Option) *natsconn.Conn {
	t.Helper()
	c, err := natsconn.ConnectURL(url, append(opts, nats.Timeout(testbed.Patience))...)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// failure returns the error of a Connect that must fail.
func failure(t *testing.T, cfg natsconn.Config, opts ...nats.Option) error {
	t.Helper()
	c, err := natsconn.Connect(t.Context(), cfg, opts...)
	c.Close()
	require.Error(t, err)
	return err
}

func awaitServer(t *testing.T, c *natsconn.Conn, s *testbed.Server) {
	t.Helper()
	testbed.Eventually(t, func() bool { return c.ConnectedServerId() == s.ID() }, "not connected to %s", s.URL())
}

// subscribe returns a check that a subscription made now still gets messages.
func subscribe(t *testing.T, c *natsconn.Conn) func() {
	t.Helper()
	sub, err := c.SubscribeSync("echo")
	require.NoError(t, err)
	return func() {
		t.Helper()
		require.NoError(t, c.Publish("echo", []byte("hello")))
		msg, err := sub.NextMsg(testbed.Patience)
		require.NoError(t, err)
		require.Equal(t, "hello", string(msg.Data))
	}
}

func recorded(t *testing.T, s *testbed.Server) *testbed.Proxy {
	t.Helper()
	p := testbed.StartProxy(t, s.URL())
	p.Record()
	return p
}

func writeFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func newNKey(t *testing.T) (key nkeys.KeyPair, public, seed string) {
	t.Helper()
	key, err := nkeys.CreateUser()
	require.NoError(t, err)
	public, err = key.PublicKey()
	require.NoError(t, err)
	raw, err := key.Seed()
	require.NoError(t, err)
	return key, public, string(raw)
}

type dialerFunc func(address string) (net.Conn, error)

func (f dialerFunc) Dial(_, address string) (net.Conn, error) { return f(address) }

// list collects values from any goroutine.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// failures makes cfg collect the errors of its attempts.
func failures(cfg *natsconn.Config) *list[error] {
	errs := new(list[error])
	cfg.OnEvent = func(e failover.Event) {
		if a, ok := e.(failover.Attempted); ok && a.Err != nil {
			errs.add(a.Err)
		}
	}
	return errs
}

func TestLightImports(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".").Output()
	require.NoError(t, err)
	modules := strings.Fields(string(out))
	assert.Contains(t, modules, "github.com/nats-io/nats.go")
	assert.Subset(t, []string{
		"github.com/natscout/natscout",
		// nats.go, and what it links itself.
		"github.com/nats-io/nats.go", "github.com/nats-io/nkeys", "github.com/nats-io/nuid",
		"github.com/klauspost/compress", "golang.org/x/crypto", "golang.org/x/sys",
		// WebSocket frames, and the byte order mark of a file.
		"github.com/gobwas/ws", "github.com/gobwas/httphead", "golang.org/x/text",
	}, modules)
}
