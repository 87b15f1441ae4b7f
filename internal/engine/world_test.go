package engine_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/selector"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

// recorder keeps values from any goroutine.
type recorder[T any] struct {
	mu     sync.Mutex
	values []T
}

func (r *recorder[T]) add(v T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.values = append(r.values, v)
}

func (r *recorder[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.values)
}

func eventsOf[E failover.Event](r *recorder[failover.Event]) (events []E) {
	for _, e := range r.all() {
		if e, ok := e.(E); ok {
			events = append(events, e)
		}
	}
	return events
}

// world is an engine on an in-memory network, for tests on synctest's clock.
// A host whose name starts with "up" accepts logins, one that starts with
// "silent" never answers, and any other refuses. An "up" host that ends in a
// duration, such as "up1-400ms", takes that long for a login, and such a "silent" one to connect.
type world struct {
	*engine.Engine
	t       *testing.T
	session *engine.Session
	start   time.Time
	dials   recorder[dialRecord]
	logins  recorder[dialRecord]
	events  recorder[failover.Event]
}

type dialRecord struct {
	host string
	at   time.Duration
}

func newWorld(t *testing.T, cfg failover.Config) *world {
	w := &world{t: t, start: time.Now()}
	if cfg.OnEvent == nil {
		cfg.OnEvent = w.events.add
	}
	if cfg.Selector == nil {
		cfg.Selector = selector.Ordered()
	}
	var err error
	w.Engine, err = engine.Start(t.Context(), cfg, engine.Options{Network: dial.Network{NoLookup: true, Custom: w.dial}})
	require.NoError(t, err)
	t.Cleanup(w.Close)
	w.session = w.Session(engine.Client{})
	return w
}

func (w *world) dial(_ context.Context, addr string) (net.Conn, error) {
	host, _, _ := strings.Cut(addr, ":")
	w.dials.add(dialRecord{host, time.Since(w.start)})
	client, server := net.Pipe()
	delay, _ := time.ParseDuration(host[strings.LastIndex(host, "-")+1:])
	switch {
	case strings.HasPrefix(host, "up"):
		go func() {
			_, _ = io.WriteString(server, "INFO {\"proto\":1}\r\n")
			for lines := bufio.NewScanner(server); lines.Scan(); {
				if strings.HasPrefix(lines.Text(), "CONNECT") {
					w.logins.add(dialRecord{host, time.Since(w.start)})
					backoff.Sleep(w.t.Context(), delay)
				}
				if lines.Text() == "PING" {
					_, _ = io.WriteString(server, "PONG\r\n")
				}
			}
		}()
	case strings.HasPrefix(host, "silent"):
		time.Sleep(delay)
	default:
		return nil, syscall.ECONNREFUSED
	}
	return client, nil
}

// connect runs so many rounds, and returns the host that it found.
func (w *world) connect(rounds int) (string, error) {
	defer synctest.Wait()
	stream, err := w.session.Connect(w.t.Context(), engine.Limits{Rounds: rounds, Final: true})
	if err != nil {
		return "", err
	}
	return hostOf(stream.Link().Server), nil
}

func (w *world) mustReach(host string, rounds int) {
	w.t.Helper()
	got, err := w.connect(rounds)
	require.NoError(w.t, err)
	require.Equal(w.t, host, got)
}

func (w *world) mustFail(rounds int) error {
	w.t.Helper()
	_, err := w.connect(rounds)
	require.Error(w.t, err)
	return err
}

func (w *world) lose() {
	w.session.Stream().Abort(io.EOF)
}

func (w *world) dialled() (hosts []string) {
	for _, d := range w.dials.all() {
		hosts = append(hosts, d.host)
	}
	return hosts
}

func hostOf(s discovery.Server) string {
	u, _ := strings.CutSuffix(s.URL, ":4222")
	return strings.TrimPrefix(u, "nats://")
}

func listing(urls ...string) []discovery.Backend { return []discovery.Backend{static.New(urls...)} }

func servers(urls ...string) (list []discovery.Server) {
	for _, url := range urls {
		list = append(list, discovery.Server{URL: url})
	}
	return list
}

// changing lists one server, and another from the given time on.
func changing(from string, after time.Duration, to string) []discovery.Backend {
	at := time.Now().Add(after)
	return []discovery.Backend{discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
		update(servers(from))
		select {
		case <-time.After(time.Until(at)):
			update(servers(to))
		case <-ctx.Done():
		}
		return nil
	})}
}

// bubble runs f as a subtest on synctest's clock.
func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}
