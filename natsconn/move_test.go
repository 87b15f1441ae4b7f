package natsconn_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/selector"
)

// diary collects a connection's events.
type diary struct{ list[failover.Event] }

func keepDiary(cfg *natsconn.Config) *diary {
	d := new(diary)
	cfg.OnEvent = d.add
	return d
}

func entries[E failover.Event](d *diary) (found []E) {
	for _, e := range d.all() {
		if e, ok := e.(E); ok {
			found = append(found, e)
		}
	}
	return found
}

func awaitEntries[E failover.Event](t *testing.T, d *diary, n int) []E {
	t.Helper()
	testbed.Eventually(t, func() bool { return len(entries[E](d)) >= n })
	return entries[E](d)
}

func TestLeavesOnlyForAServerThatAcceptsTheLogin(t *testing.T) {
	t.Parallel()
	for _, reason := range []selector.Reason{selector.ReasonLameDuck, selector.ReasonDraining} {
		t.Run(string(reason), func(t *testing.T) {
			t.Parallel()
			old, refusing, next := testbed.StartServer(t), testbed.StartServer(t, testbed.Token("t")), testbed.StartServer(t)
			var registry discoverytest.Backend
			registry.SetURLs(old.URL(), refusing.URL())
			cfg := natsconn.Config{Backends: []discovery.Backend{&registry}, Selector: selector.Ordered(), MaxParallel: 1, MoveWindow: 20 * time.Millisecond}
			events, causes := keepDiary(&cfg), make(chan error, 4)
			c := connect(t, cfg, nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { causes <- err }))
			echo := subscribe(t, c)

			leaving := discovery.Server{URL: old.URL(), Draining: reason == selector.ReasonDraining}
			if registry.Set(leaving, at(refusing.URL())); reason == selector.ReasonLameDuck {
				old.LameDuck()
			}
			stayed := awaitEntries[failover.Stayed](t, events, 2)[0]
			assert.Equal(t, reason, stayed.Reason)
			assert.Equal(t, old.URL(), stayed.Server.URL)
			require.ErrorIs(t, stayed.Err, nats.ErrAuthorization)
			assert.Zero(t, c.Stats().Reconnects)
			echo()

			registry.Set(leaving, at(refusing.URL()), at(next.URL()))
			awaitServer(t, c, next)
			echo()
			moved := awaitEntries[failover.Moved](t, events, 1)[0]
			assert.Equal(t, []string{old.URL(), next.URL()}, []string{moved.From.URL, moved.To.URL})
			assert.Equal(t, reason, moved.Reason)
			assert.False(t, moved.Seamless)
			assert.Equal(t, reason, entries[failover.Connected](events)[1].Reason)
			assert.Empty(t, entries[failover.Disconnected](events))
			require.ErrorIs(t, testbed.Receive(t, causes), failover.ErrMoved)
		})
	}
}

func TestMoveRefusals(t *testing.T) {
	t.Parallel()
	a, b := testbed.StartServer(t), testbed.StartServer(t)

	c := connect(t, inOrder(at(a.URL()), at(testbed.StartProxy(t, a.URL()).URL())))
	err := c.Move(t.Context())
	require.ErrorAs(t, err, new(*failover.ConnectError))
	require.ErrorContains(t, err, "by another address")
	subscribe(t, c)()
	assert.Zero(t, c.Stats().Reconnects)
	c.Close()
	require.ErrorIs(t, c.Move(t.Context()), nats.ErrConnectionClosed)

	c = connect(t, inOrder(at(a.URL()), at(b.URL())), nats.NoReconnect())
	require.ErrorContains(t, c.Move(t.Context()), "may not reconnect")
	subscribe(t, c)()
	assert.Equal(t, a.ID(), c.ConnectedServerId())
}

func TestRequestsSurviveMoves(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 2).Servers()
	// Each server has a responder of its own, so no reply waits for a route.
	for _, node := range nodes {
		responder := connectURL(t, node.URL())
		_, err := responder.Subscribe("ask", func(m *nats.Msg) { _ = m.Respond(m.Data) })
		require.NoError(t, err)
		require.NoError(t, responder.Flush())
	}
	c := connect(t, inOrder(at(nodes[0].URL()), at(nodes[1].URL())))
	var unanswered atomic.Int32
	p := startPublishers(t, 4, func(text string) error {
		reply, err := c.Request("ask", []byte(text), 5*time.Second)
		if errors.Is(err, nats.ErrTimeout) {
			unanswered.Add(1)
			return nil
		}
		if err == nil {
			assert.Equal(t, text, string(reply.Data))
		}
		return err
	})
	for range 5 {
		p.awaitMore(t)
		require.NoError(t, c.Move(t.Context()))
	}
	p.stop()
	assert.Empty(t, p.errs.all())
	// On a busy machine, one move's replies may be late enough to fall between
	// the servers.
	assert.LessOrEqual(t, unanswered.Load(), int32(4))
}

func TestStaysIfTheNewServerDiesInMidMove(t *testing.T) {
	t.Parallel()
	m := startMove(t)
	sub, err := m.SubscribeSync("made.in.mid-move")
	require.NoError(t, err)
	m.servers[1].Stop()
	m.slow.Thaw()
	require.ErrorContains(t, testbed.Receive(t, m.moved), "in mid-move")

	m.finish(t)
	require.NoError(t, m.Publish(sub.Subject, nil))
	_, err = sub.NextMsg(testbed.Patience)
	require.NoError(t, err)
	assert.Zero(t, m.Stats().Reconnects)
}

func TestHoldOverflows(t *testing.T) {
	t.Parallel()
	m := startMove(t)
	padding := " " + strings.Repeat("x", 256<<10)
	big := startPublishers(t, 1, func(text string) error { return m.Publish("n", []byte("big"+text+padding)) })
	testbed.Eventually(t, func() bool { return big.accepted.Load() >= 31 }) // one short of the limit
	m.slow.Thaw()
	testbed.Eventually(t, func() bool { return big.accepted.Load() >= 40 })
	big.stop()
	require.NoError(t, testbed.Receive(t, m.moved))
	m.publishers.stop()
	m.tally.verify(t, m.publishers.accepted.Load()+big.accepted.Load())
}
