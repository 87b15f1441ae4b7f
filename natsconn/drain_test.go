package natsconn_test

import (
	"bytes"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

func TestEachJobReachesOneWorkerHoweverASubscriptionEnds(t *testing.T) {
	const limit = 400
	for name, tc := range map[string]struct {
		before, during func(*mover, *nats.Subscription, *inbox) error
	}{
		"Drain":              {during: func(s *mover, _ *nats.Subscription, _ *inbox) error { return s.Drain() }},
		"the inner Drain":    {during: func(s *mover, _ *nats.Subscription, _ *inbox) error { return s.Conn.Conn.Drain() }},
		"Subscription.Drain": {during: func(_ *mover, sub *nats.Subscription, _ *inbox) error { return sub.Drain() }},
		"a limit set before": {before: func(_ *mover, sub *nats.Subscription, _ *inbox) error { return sub.AutoUnsubscribe(limit) }},
		"a limit set during": {during: func(_ *mover, sub *nats.Subscription, got *inbox) error {
			return sub.AutoUnsubscribe(len(got.all()) + limit)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := testbed.StartCluster(t, 3).Servers()
			far := recorded(t, nodes[1])
			far.Delay(10 * time.Millisecond)
			s, peer := newMover(t, []string{nodes[0].URL(), far.URL()}), stockConn(t, nodes[2].URL())
			ours, sub := collect(t, s.Conn.Conn, "work", "q")
			theirs, _ := collect(t, peer, "work", "q")
			if tc.before != nil {
				require.NoError(t, tc.before(s, sub, ours))
			}
			reach(t, peer, s.Conn.Conn)
			sent := s.every(500*time.Microsecond, func(n int) { assert.NoError(t, peer.Publish("work", []byte(strconv.Itoa(n)))) })

			moved := make(chan error, 1)
			go func() { moved <- s.Move(t.Context()) }()
			if tc.during != nil {
				testbed.Eventually(t, func() bool { return bytes.Contains(far.Sent(), []byte("SUB work")) })
				joined := sent.Load()
				testbed.Eventually(t, func() bool { return sent.Load() > joined+25 }, "jobs are on their way by the new link")
				require.NoError(t, tc.during(s, sub, ours))
			}
			_ = testbed.Receive(t, moved) // A drain may close the connection first.
			testbed.Eventually(t, func() bool { return !sub.IsValid() })
			s.stop()

			want := make([]int, sent.Load())
			for i := range want {
				want[i] = i + 1
			}
			assert.Eventually(t, func() bool { return len(ours.all())+len(theirs.all()) >= len(want) }, testbed.Patience, time.Millisecond)
			assert.ElementsMatch(t, want, append(ours.all(), theirs.all()...))
		})
	}
}

func TestInnerDrainInMidMoveHandlesAllThatIsQueued(t *testing.T) {
	t.Parallel()
	m := startMove(t)
	m.slow.Thaw()
	const queued = 400
	var got inbox
	release := make(chan struct{})
	_, err := m.Subscribe("queued", func(msg *nats.Msg) {
		<-release
		got.take(msg)
	})
	require.NoError(t, err)
	for n := range queued {
		require.NoError(t, m.Publish("queued", []byte(strconv.Itoa(n+1))))
	}
	require.NoError(t, m.Conn.Conn.Drain())
	require.NoError(t, testbed.Receive(t, m.moved))
	close(release)
	testbed.Eventually(t, m.IsClosed)
	got.inOrder(t, queued)
}
