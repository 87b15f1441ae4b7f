package soak

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/leaf"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/relay"
	"github.com/natscout/natscout/selector"
)

// timeout is short to keep faults quick. When a busy machine exceeds it, the
// clients only have one more fault to ride out.
const timeout = slowdown * 500 * time.Millisecond

// attemptTimeout is long, since attempts race past a frozen server anyway. If
// handshakes timed out on a busy machine, their retries would keep it busy.
const attemptTimeout = 5 * time.Second

// fleet is a ring of clients, each of which listens to its neighbour.
type fleet struct {
	t           *testing.T
	found       *findings
	clients     []*client
	stopTraffic func()
	closers     []func()

	received, moves, seamless, losses atomic.Int64
}

// client is a natsconn connection, or a plain one to a relay or the leaf node.
type client struct {
	*nats.Conn
	name      string
	transport transport
	listing   listing // what its backends read
	snapshot  func() failover.Snapshot
	move      func(context.Context) error // nil for a plain connection
	majority  bool                        // whether it has health.Majority
	neighbour *client
	ledger

	mu     sync.Mutex
	events []string // the latest
	trail  []string // the nodes that it has been on, while routes have a backlog
}

func startFleet(t *testing.T, s *servers, r *registries, found *findings) *fleet {
	f := &fleet{t: t, found: found}
	t.Cleanup(f.close)
	gossipers := []string{"gossip", "gossip+seamless", "equal-gossip+rebalance"}
	for i, over := range clientTransports {
		for j, mode := range []string{"ordinary", "seamless", "rebalance", "seamless+rebalance", gossipers[i]} {
			f.connect(mode, over, s, r, i+j)
		}
	}
	// Those with a health check are neighbours, so that they have traffic in a partition.
	f.connect("ordinary", overBalancer, s, r, 3)
	f.connect("majority", overBalancer, s, r, 0)
	f.connect("majority+rebalance", overTCP, s, r, 3)
	f.connect("relay+majority", overTLS, s, r, 1)
	f.connect("relay", overWS, s, r, 3)
	f.connect("relay", overBalancer, s, r, 2)

	c, cfg := f.add("node", overLeaf, s)
	cfg.Backends = []discovery.Backend{r.fromEtcd(c.listing), r.fromConsul(c.listing)}
	node, err := leaf.Start(t.Context(), leaf.Config{
		Options: &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true},
		Remotes: []leaf.Remote{{Upstream: cfg}},
	})
	require.NoError(t, err)
	f.closers = append(f.closers, node.Shutdown)
	c.Conn, err = nats.Connect(node.ClientURL(), nats.Timeout(testbed.Patience), nats.NoReconnect())
	require.NoError(t, err)
	f.closers = append(f.closers, c.Close)
	c.snapshot = func() failover.Snapshot { return node.Snapshots()[0] }

	f.createStream()
	ctx, cancel := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	f.stopTraffic = func() {
		cancel()
		traffic.Wait()
	}
	f.closers = append(f.closers, f.stopTraffic)
	for i, c := range f.clients {
		c.neighbour = f.clients[(i+1)%len(f.clients)]
		f.subscribe(c)
		traffic.Go(func() { f.publish(ctx, i) })
		traffic.Go(func() { c.store(ctx) })
	}
	return f
}

// connect adds a client with the features that mode names. backends picks its registries.
func (f *fleet) connect(mode string, over transport, s *servers, r *registries, backends int) {
	c, cfg := f.add(mode, over, s)
	if strings.Contains(mode, "gossip") {
		c.listing, cfg.Gossip = over.seed(), infogossip.Policy{Rewrite: s.rewrite}
	}
	if strings.Contains(mode, "equal") {
		cfg.Gossip.Mode = infogossip.Equal
	}
	cfg.Backends = [][]discovery.Backend{
		{r.fromEtcd(c.listing)},
		{r.fromConsul(c.listing)},
		{r.fromEtcd(c.listing), discovery.Share(r.fromConsul(c.listing))},
		{r.fromKubernetes(c.listing)},
	}[backends%4]
	cfg.Seamless = strings.Contains(mode, "seamless")
	if strings.Contains(mode, "rebalance") {
		cfg.Rebalance = timeout
	}
	if strings.Contains(mode, "majority") {
		c.majority, cfg.Health, cfg.HealthEvery = true, []health.Check{health.Majority()}, timeout
	}
	if over == overBalancer {
		cfg.Timeout = 2 * timeout // With one address there is no race past a frozen server.
	}
	if strings.Contains(mode, "relay") {
		f.connectThroughRelay(c, cfg)
		return
	}
	conn, err := natsconn.Connect(f.t.Context(), cfg, nats.RetryOnFailedConnect(true), nats.ErrorHandler(c.noteError))
	require.NoError(f.t, err)
	f.closers = append(f.closers, conn.Close)
	c.Conn, c.snapshot, c.move = conn.Conn, conn.Snapshot, conn.Move
}

// connectThroughRelay gives plain nats.go a relay of its own, whose events are then the client's.
func (f *fleet) connectThroughRelay(c *client, cfg failover.Config) {
	token := rand.Text()
	r, err := relay.Listen(f.t.Context(), relay.Config{Upstream: cfg, Token: token})
	require.NoError(f.t, err)
	f.closers = append(f.closers, func() { assert.NoError(f.t, r.Close()) })
	c.Conn, err = nats.Connect(r.URL(), nats.Token(token), nats.Timeout(testbed.Patience), nats.ErrorHandler(c.noteError),
		nats.MaxReconnects(-1), nats.ReconnectWait(cfg.MinBackoff), nats.ReconnectJitter(0, 0))
	require.NoError(f.t, err)
	f.closers = append(f.closers, c.Close)
	c.snapshot = r.Snapshot
}

// close also lets go of the clients. A testing.T holds on to its clean-up
// functions, so whatever they refer to would pass for a leak.
func (f *fleet) close() {
	for _, closer := range slices.Backward(f.closers) {
		closer()
	}
	f.clients, f.closers, f.stopTraffic = nil, nil, nil
}

// add returns a new client, and its configuration but for the backends.
func (f *fleet) add(mode string, over transport, s *servers) (*client, failover.Config) {
	c := &client{name: string(over) + "-" + mode, transport: over, listing: over.all()}
	f.clients = append(f.clients, c)
	return c, failover.Config{
		Profiles:   s.profiles(over),
		Gossip:     infogossip.Policy{Mode: infogossip.Off}, // unless rewritten, it leads around the proxies
		Timeout:    attemptTimeout,
		DeadAfter:  *deadAfter,
		MoveWindow: 100 * time.Millisecond,
		Cooldown:   timeout,
		MinBackoff: 20 * time.Millisecond,
		MaxBackoff: 200 * time.Millisecond,
		OnEvent: func(e failover.Event) {
			c.note(e.String())
			switch e := e.(type) {
			case failover.Connected:
				if over != overBalancer {
					c.arrive(e.Server.Profile)
				}
			case failover.Disconnected:
				f.losses.Add(1)
			case failover.Moved:
				if f.moves.Add(1); e.Seamless {
					f.seamless.Add(1)
				}
			}
		},
	}
}

func (f *fleet) totals() string {
	return fmt.Sprintf("%d core messages, %d lost connections, %d moves (%d seamless)",
		f.received.Load(), f.losses.Load(), f.moves.Load(), f.seamless.Load())
}

// node returns the name of the node that the client is on, or "".
func (c *client) node() string {
	if c.transport == overBalancer {
		return c.ConnectedServerName()
	}
	if s := c.snapshot(); s.Connected {
		return s.Current.Profile
	}
	return ""
}

// counts reports whether each of the client's backends is fresh and has size servers.
func (c *client) counts(size int) bool {
	return !slices.ContainsFunc(c.snapshot().Backends, func(b failover.BackendState) bool { return b.Stale || b.Size != size })
}

// knows reports whether the client has each node as a candidate, be it from a
// registry or from gossip, and each record of its own list as it stands.
func (c *client) knows(lists map[listing][]discovery.Server) bool {
	candidates := map[string]selector.Candidate{}
	for _, got := range c.snapshot().Candidates {
		candidates[got.Key()] = got
	}
	unknown := func(want discovery.Server) bool {
		got, ok := candidates[want.Key()]
		return !ok || got.Draining != want.Draining
	}
	all := lists[c.transport.all()]
	nodes := all[:min(clusterSize, len(all))]
	return !slices.ContainsFunc(nodes, unknown) && !slices.ContainsFunc(lists[c.listing], unknown)
}

func (c *client) noteError(_ *nats.Conn, _ *nats.Subscription, err error) { c.note(err.Error()) }

func (c *client) note(event string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events = append(c.events[max(0, len(c.events)-24):], time.Now().Format("15:04:05.000 ")+event)
}

func (c *client) history() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.name + " saw:\n  " + strings.Join(c.events, "\n  ")
}
