package natsconn_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

func TestHandlersHearOfMoves(t *testing.T) {
	t.Parallel()
	told := []string{"disconnected: " + failover.ErrMoved.Error(), "reconnected"}
	for name, tc := range map[string]struct {
		cfg      natsconn.Config
		separate bool
		want     []string
	}{
		"by default":               {want: told},
		"with NoOverlap":           {cfg: natsconn.Config{NoOverlap: true}, want: told},
		"with Seamless":            {cfg: natsconn.Config{Seamless: true}},
		"with both":                {cfg: natsconn.Config{Seamless: true, NoOverlap: true}},
		"when Seamless falls back": {cfg: natsconn.Config{Seamless: true}, separate: true, want: told},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			urls := testbed.StartCluster(t, 2).URLs()
			if tc.separate {
				urls[1] = testbed.StartServer(t).URL()
			}
			// Nothing guards calls, so the race detector shows that they come in turn.
			var calls []string
			closed := make(chan struct{})
			s := newMoverWith(t, tc.cfg, urls,
				nats.LameDuckModeHandler(func(*nats.Conn) { calls = append(calls, "lame duck") }),
				nats.ClosedHandler(func(*nats.Conn) {
					calls = append(calls, "closed")
					close(closed)
				}))
			s.SetDisconnectErrHandler(func(_ *nats.Conn, err error) {
				if err != nil {
					calls = append(calls, fmt.Sprint("disconnected: ", err))
				}
			})
			s.SetReconnectHandler(func(*nats.Conn) { calls = append(calls, "reconnected") })
			statuses := s.StatusChanged()

			moved := s.move()
			assert.Equal(t, tc.want == nil, moved.Seamless)
			assert.Equal(t, tc.separate, moved.Fallback != nil)
			assert.Equal(t, urls[1], s.Conn.Conn.ConnectedUrl())
			assert.Empty(t, statuses)
			assert.Zero(t, s.Stats().Reconnects)
			s.Close()
			testbed.Receive(t, closed)
			assert.Equal(t, append(tc.want, "closed"), calls)
		})
	}
}

func TestDeprecatedDisconnectHandlerHearsOfMoves(t *testing.T) {
	t.Parallel()
	called := make(chan struct{}, 2)
	s := newMover(t, testbed.StartCluster(t, 2).URLs(), nats.DisconnectHandler(func(*nats.Conn) { called <- struct{}{} }))
	s.move()
	testbed.Receive(t, called)
}

func TestLameDuckHandlerCanMove(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 2).Servers()
	var s atomic.Pointer[mover]
	moved := make(chan error, 2)
	s.Store(newMoverWith(t, natsconn.Config{NoAutoMove: true}, []string{nodes[0].URL(), nodes[1].URL()},
		nats.LameDuckModeHandler(func(*nats.Conn) { moved <- s.Load().Move(t.Context()) })))
	nodes[0].LameDuck()
	require.NoError(t, testbed.Receive(t, moved))
	assert.Equal(t, nodes[1].ID(), s.Load().ConnectedServerId())
	assert.Never(t, func() bool { return len(moved) > 0 }, 100*time.Millisecond, time.Millisecond, "one lame duck, one call")
}
