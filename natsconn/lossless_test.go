package natsconn_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// publishers send "who number" until they are stopped or get an error.
type publishers struct {
	accepted atomic.Int64
	errs     list[error]
	stop     func()
}

func startPublishers(t *testing.T, n int, publish func(text string) error) *publishers {
	var (
		p       publishers
		wg      sync.WaitGroup
		stopped atomic.Bool
	)
	for who := range n {
		wg.Go(func() {
			for i := 0; !stopped.Load(); i++ {
				if err := publish(fmt.Sprint(who, i)); err != nil {
					p.errs.add(err)
					return
				}
				if p.accepted.Add(1); i%4 == 3 {
					time.Sleep(time.Millisecond) // a pace that subscribers can follow
				}
			}
		})
	}
	p.stop = func() {
		stopped.Store(true)
		wg.Wait()
	}
	t.Cleanup(p.stop)
	return &p
}

func publishOn(t *testing.T, c *natsconn.Conn) *publishers {
	return startPublishers(t, 4, func(text string) error { return c.Publish("n", []byte(text)) })
}

func (p *publishers) awaitMore(t *testing.T) {
	t.Helper()
	goal := p.accepted.Load() + 100
	testbed.Eventually(t, func() bool { return p.accepted.Load() >= goal || len(p.errs.all()) > 0 })
}

// tally records what publishers get through to each of some separate servers.
type tally struct {
	total atomic.Int64
	got   []*list[string]
}

func startTally(t *testing.T, servers []*testbed.Server, opts ...nats.Option) *tally {
	y := new(tally)
	for _, s := range servers {
		nc, err := nats.Connect("", append(opts, nats.InProcessServer(s))...)
		require.NoError(t, err)
		t.Cleanup(nc.Close)
		got := new(list[string])
		y.got = append(y.got, got)
		_, err = nc.Subscribe("n", func(m *nats.Msg) {
			got.add(string(m.Data[:min(len(m.Data), 32)]))
			y.total.Add(1)
		})
		require.NoError(t, err)
		require.NoError(t, nc.Flush())
	}
	return y
}

// verify takes the servers to have been used one after the other. Each
// publisher's numbers must then count up from 0 without a gap.
func (y *tally) verify(t *testing.T, accepted int64) {
	t.Helper()
	assert.Eventually(t, func() bool { return y.total.Load() >= accepted }, testbed.Patience, time.Millisecond)
	next := map[string]int{}
	for server, got := range y.got {
		for _, text := range got.all() {
			fields := strings.Fields(text)
			if want := strconv.Itoa(next[fields[0]]); fields[1] != want {
				require.Equal(t, want, fields[1], "publisher %s on server %d", fields[0], server)
			}
			next[fields[0]]++
		}
	}
	require.Equal(t, accepted, y.total.Load())
}

// tour moves a busy connection through four servers.
func tour(t *testing.T, reach func(*testbed.Server) discovery.Server, opts ...testbed.Option) {
	var (
		servers []*testbed.Server
		listed  []discovery.Server
	)
	for range 4 {
		servers = append(servers, testbed.StartServer(t, opts...))
		listed = append(listed, reach(servers[len(servers)-1]))
	}
	var stop atomic.Int32
	cfg := inOrder(listed...)
	cfg.Allow = func(s discovery.Server) bool { return s.URL == listed[stop.Load()].URL }
	y, c := startTally(t, servers), connect(t, cfg)
	p := publishOn(t, c)
	for _, s := range servers[1:] {
		if stop.Add(1) != 2 { // the second move follows the first at once
			p.awaitMore(t)
		}
		require.NoError(t, c.Move(t.Context()))
		require.Equal(t, s.ID(), c.ConnectedServerId())
	}
	p.stop()
	assert.Empty(t, p.errs.all())
	y.verify(t, p.accepted.Load())
}

func overTCP(s *testbed.Server) discovery.Server { return at(s.URL()) }

func TestMovesLoseNoPublish(t *testing.T) {
	t.Parallel()
	t.Run("TCP", func(t *testing.T) { tour(t, overTCP) })
	t.Run("TLS", func(t *testing.T) {
		ca := testbed.NewCA(t)
		tour(t, func(s *testbed.Server) discovery.Server {
			return with(s.URL(), discovery.Settings{TLS: ca.ClientConfig()})
		}, testbed.TLS(ca.ServerConfig()))
	})
	t.Run("WebSocket", func(t *testing.T) {
		tour(t, func(s *testbed.Server) discovery.Server { return at(s.WebSocketURL()) }, testbed.WebSocket(t))
	})
	t.Run("delayed", func(t *testing.T) {
		tour(t, func(s *testbed.Server) discovery.Server {
			p := testbed.StartProxy(t, s.URL())
			p.Delay(20 * time.Millisecond)
			return at(p.URL())
		})
	})
}

// midMove is a busy connection whose move waits for the old server, until slow
// is thawed.
type midMove struct {
	*natsconn.Conn
	servers    []*testbed.Server
	slow       *testbed.Proxy
	tally      *tally
	publishers *publishers
	moved      chan error
}

func startMove(t *testing.T, opts ...nats.Option) *midMove {
	m := &midMove{servers: []*testbed.Server{testbed.StartServer(t), testbed.StartServer(t)}, moved: make(chan error, 1)}
	m.slow, m.tally = testbed.StartProxy(t, m.servers[0].URL()), startTally(t, m.servers, nats.NoReconnect())
	// A server counts a client before its login, so only the client can tell when that is over.
	var loggedIn atomic.Bool
	next := m.servers[1].URL()
	cfg := inOrder(at(m.slow.URL()), at(next))
	cfg.OnEvent = func(e failover.Event) {
		if a, ok := e.(failover.Attempted); ok && a.Err == nil && a.Server.URL == next {
			loggedIn.Store(true)
		}
	}
	m.Conn = connect(t, cfg, opts...)
	m.publishers = publishOn(t, m.Conn)
	m.publishers.awaitMore(t)
	m.slow.Freeze()
	go func() { m.moved <- m.Move(t.Context()) }()
	testbed.Eventually(t, loggedIn.Load, "the move has logged in")
	m.publishers.awaitMore(t)
	return m
}

func (m *midMove) finish(t *testing.T) {
	t.Helper()
	m.publishers.stop()
	m.tally.verify(t, m.publishers.accepted.Load())
}

func TestEndingInMidMoveLosesNoPublish(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*natsconn.Conn){
		"Close":           (*natsconn.Conn).Close,
		"Drain":           func(c *natsconn.Conn) { assert.NoError(t, c.Drain()) },
		"nats.Conn.Close": func(c *natsconn.Conn) { c.Conn.Close() },
		"nats.Conn.Drain": func(c *natsconn.Conn) { assert.NoError(t, c.Conn.Drain()) },
	} {
		t.Run(name, func(t *testing.T) {
			m := startMove(t)
			m.slow.Thaw()
			end(m.Conn)
			testbed.Eventually(t, m.IsClosed)
			m.finish(t)
			if strings.HasSuffix(name, "Drain") {
				assert.NoError(t, m.LastError())
			}
		})
	}
	t.Run("in the disconnect handler", func(t *testing.T) {
		for range 5 {
			m := startMove(t, nats.DisconnectErrHandler(func(nc *nats.Conn, _ error) { nc.Close() }))
			m.slow.Thaw()
			testbed.Eventually(t, m.IsClosed)
			m.finish(t)
		}
	})
}
