package natsconn_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// Only its context can end this move, since the server never counts as dead.
func TestMoveOffAFrozenServerEndsWithItsContext(t *testing.T) {
	t.Parallel()
	for _, noOverlap := range []bool{false, true} {
		nodes := testbed.StartCluster(t, 2).Servers()
		frozen := testbed.StartProxy(t, nodes[0].URL())
		s := newMoverWith(t, natsconn.Config{DeadAfter: time.Hour, NoOverlap: noOverlap}, []string{frozen.URL(), nodes[1].URL()})
		echo := subscribe(t, s.Conn)
		frozen.Freeze()
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		require.ErrorIs(t, s.Move(ctx), context.DeadlineExceeded)
		cancel()
		assert.Equal(t, nodes[0].ID(), s.ConnectedServerId())

		frozen.Thaw()
		echo()
		require.NoError(t, s.move().Fallback)
		echo()
	}
}

func TestMoveOffAServerThatDiesMeanwhileSucceeds(t *testing.T) {
	t.Parallel()
	m := startMove(t)
	m.slow.Close()
	require.NoError(t, testbed.Receive(t, m.moved))
	assert.Equal(t, m.servers[1].ID(), m.ConnectedServerId())
}

func TestMoveThatIsCancelledAtAnyPointAnswersTrulyAndLosesNothing(t *testing.T) {
	nodes := testbed.StartCluster(t, 3).Servers()
	s, peer := newMover(t, []string{nodes[0].URL(), nodes[1].URL()}), stockConn(t, nodes[2].URL())
	plain, _ := collect(t, s.Conn.Conn, "down", "")
	jobs, _ := collect(t, s.Conn.Conn, "jobs", "q")
	up, _ := collect(t, peer, "up", "")
	reach(t, peer, s.Conn.Conn)
	reach(t, s.Conn.Conn, peer)
	sent := s.every(time.Millisecond, func(n int) {
		data := []byte(strconv.Itoa(n))
		assert.NoError(t, peer.Publish("down", data))
		assert.NoError(t, peer.Publish("jobs", data))
		assert.NoError(t, s.Publish("up", data))
	})

	for limit, moves := time.Millisecond, 0; moves < 3; limit += 1 + limit/4 {
		before := s.ConnectedUrl()
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		err := s.Move(ctx)
		cancel()
		require.Equal(t, err == nil, s.ConnectedUrl() != before, "after %s: %v", limit, err)
		if err == nil {
			moves++
		} else {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
	}
	s.stop()
	plain.inOrder(t, sent.Load())
	testbed.Eventually(t, func() bool { return len(jobs.all()) >= int(sent.Load()) && len(up.all()) >= int(sent.Load()) })
	assert.ElementsMatch(t, plain.all(), jobs.all())
	assert.ElementsMatch(t, plain.all(), up.all())
}
