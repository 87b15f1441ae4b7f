package soak

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// moveBed is where a check of requested moves runs: a peer stays on one node,
// and a client moves between the other two. Both end with the check.
type moveBed struct {
	*testing.T
	servers  *servers
	peerNode *node
	seamless bool
}

// mover is a client that moves only when asked.
type mover struct {
	*natsconn.Conn
	t       *testing.T
	proxies []*testbed.Proxy // its own, so that a check can slow it and not the fleet
}

func (b moveBed) connectPeer() *nats.Conn {
	return b.connectPlain(b.peerNode.URL(), nats.UserInfo(b.peerNode.name, b.peerNode.password))
}

func (b moveBed) connectPlain(url string, opts ...nats.Option) *nats.Conn {
	nc, err := nats.Connect(url, append(opts, nats.Timeout(testbed.Patience), nats.NoReconnect())...)
	require.NoError(b, err)
	b.Cleanup(nc.Close)
	return nc
}

// connectMover logs in as user, with each node's password.
func (b moveBed) connectMover(user string) mover {
	var (
		list    []discovery.Server
		proxies []*testbed.Proxy
	)
	profiles := map[string]discovery.Settings{}
	for _, n := range b.servers.nodes {
		if n != b.peerNode {
			proxy := testbed.StartProxy(b.T, n.HostPort())
			proxies = append(proxies, proxy)
			list = append(list, discovery.Server{URL: proxy.URL(), Profile: n.name})
			profiles[n.name] = discovery.Settings{Login: &discovery.Login{User: user, Password: n.password}}
		}
	}
	m := b.connect(list, profiles)
	m.proxies = proxies
	return m
}

func (b moveBed) connect(list []discovery.Server, profiles map[string]discovery.Settings) mover {
	var firstError sync.Once // a refused reply is followed by dozens more
	logError := func(_ *nats.Conn, _ *nats.Subscription, err error) {
		firstError.Do(func() { b.Log("the mover's first error:", err) })
	}
	nc, err := natsconn.Connect(b.Context(), natsconn.Config{
		Backends: []discovery.Backend{static.Servers(list...)},
		Profiles: profiles,
		Gossip:   infogossip.Policy{Mode: infogossip.Off},
		Timeout:  attemptTimeout,
		Seamless: b.seamless,
	}, nats.ErrorHandler(logError))
	require.NoError(b, err)
	b.Cleanup(func() {
		assert.Zero(b, nc.Stats().Reconnects, "a planned move made nats.go reconnect")
		nc.Close()
		firstError.Do(func() {}) // a test that has ended must not log
	})
	return mover{Conn: nc, t: b.T}
}

// requireMove moves to the other server.
func (m mover) requireMove() {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), *bound)
	defer cancel()
	from := m.ConnectedUrl()
	require.NoError(m.t, m.Move(ctx))
	require.NotEqual(m.t, from, m.ConnectedUrl())
}

func (m mover) eachProxy(do func(*testbed.Proxy)) {
	for _, p := range m.proxies {
		do(p)
	}
}

// awaitInterest waits until what from publishes reaches all that to has
// subscribed to, by way of a later subscription on the same route.
func (b moveBed) awaitInterest(from, to *nats.Conn) {
	sub, err := to.SubscribeSync(nats.NewInbox())
	require.NoError(b, err)
	testbed.Eventually(b, func() bool {
		require.NoError(b, from.Publish(sub.Subject, nil))
		_, err := sub.NextMsg(5 * time.Millisecond)
		return err == nil
	}, "a subscription did not reach the other node")
	require.NoError(b, sub.Unsubscribe())
}

// sendNumbers calls send with a new number each millisecond. Its stop function
// returns the numbers that were sent.
func (b moveBed) sendNumbers(send func(number []byte) error) (stop func() *numberSet) {
	ctx, cancel := context.WithCancel(b.Context())
	var (
		sender sync.WaitGroup
		sent   numberSet
		next   int
	)
	sender.Go(func() {
		every(ctx, slowdown*time.Millisecond, func() {
			next++
			number := []byte(strconv.Itoa(next))
			if assert.NoError(b, send(number)) {
				sent.add(number)
			}
		})
	})
	b.Cleanup(sender.Wait)
	return func() *numberSet {
		cancel()
		sender.Wait()
		return &sent
	}
}

// numberSet records the numbers in messages, and counts further copies.
type numberSet struct {
	numbers       sync.Map
	size, repeats atomic.Int64
}

func (s *numberSet) add(number []byte) {
	if _, again := s.numbers.LoadOrStore(string(number), true); again {
		s.repeats.Add(1)
	} else {
		s.size.Add(1)
	}
}

func (s *numberSet) addMsg(m *nats.Msg) { s.add(m.Data) }

// awaitMore waits for a few more numbers, which shows that traffic flows.
func (s *numberSet) awaitMore(t *testing.T) {
	t.Helper()
	want := s.size.Load() + 5
	testbed.Eventually(t, func() bool { return s.size.Load() >= want }, "the traffic has stopped")
}

// assertCovers waits until s has every number of want. It is called once the
// traffic has stopped and while nothing is broken, so the wait is short.
func (s *numberSet) assertCovers(t *testing.T, want *numberSet, complaint string) {
	t.Helper()
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		var missing []any
		for number := range want.numbers.Range {
			if _, ok := s.numbers.Load(number); !ok {
				missing = append(missing, number)
			}
		}
		assert.Empty(c, missing, complaint)
	}, 10*timeout, 10*time.Millisecond)
}
