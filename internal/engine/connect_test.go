package engine_test

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
)

func answering(urls ...string) discovery.RefresherFunc {
	return func(context.Context, discovery.RefreshRequest) ([]discovery.Server, error) {
		return servers(urls...), nil
	}
}

func TestLadder(t *testing.T) {
	bubble(t, "is climbed in order", func(t *testing.T) {
		w := newWorld(t, failover.Config{Backends: listing("a"), Refresher: answering("b")})
		err := w.mustFail(2)
		require.ErrorIs(t, err, nats.ErrNoServers)
		require.ErrorContains(t, err, "nats://a:4222 (from static): tcp:")
		require.ErrorContains(t, err, "nats://b:4222 (from refresher): tcp:")
		var steps []string
		for _, e := range eventsOf[failover.Escalated](&w.events) {
			steps = append(steps, fmt.Sprint(e.Round, " ", e.Step))
		}
		require.Equal(t, []string{"1 ask_backends", "1 ask_refresher", "1 back_off", "2 ask_backends", "2 ask_refresher", "2 give_up"}, steps)
	})

	bubble(t, "stops at a backend that knows better when asked again", func(t *testing.T) {
		var polls atomic.Int32
		w := newWorld(t, failover.Config{Refresher: answering("up2"), Backends: []discovery.Backend{
			discovery.Poll(time.Hour, func(context.Context) ([]discovery.Server, error) {
				return servers([]string{"up1", "dead"}[polls.Add(1)%2]), nil
			}),
		}})
		w.mustReach("up1", 1)
		require.Zero(t, time.Since(w.start))
	})

	bubble(t, "ends at GiveUpAfter", func(t *testing.T) {
		w := newWorld(t, failover.Config{Backends: listing("dead"), GiveUpAfter: time.Minute})
		err := w.mustFail(0)
		require.ErrorContains(t, err, "gave up after 1m0s")
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		require.Equal(t, time.Minute, time.Since(w.start))
	})
}

func TestRefresher(t *testing.T) {
	bubble(t, "replaces its own last answer, unless it fails", func(t *testing.T) {
		w := newWorld(t, failover.Config{
			Backends: listing("a"),
			Refresher: discovery.RefresherFunc(func(_ context.Context, r discovery.RefreshRequest) ([]discovery.Server, error) {
				assert.Len(t, r.Failed, min(r.Round, 2))
				assert.Equal(t, "a", hostOf(r.Failed[0].Server))
				if r.Round == 3 {
					return nil, io.ErrNoProgress
				}
				return servers(fmt.Sprint("r", r.Round)), nil
			}),
		})
		require.ErrorIs(t, w.mustFail(3), io.ErrNoProgress)
		require.Equal(t, []string{"a", "r1", "a", "r1", "r2", "a", "r2"}, w.dialled())
		require.Len(t, w.Snapshot().Candidates, 2)
	})

	bubble(t, "has a server that just failed tried again at once", func(t *testing.T) {
		w := newWorld(t, failover.Config{Backends: listing("a"), Refresher: answering("a")})
		require.ErrorIs(t, w.mustFail(1), syscall.ECONNREFUSED)
		require.Equal(t, []dialRecord{{"a", 0}, {"a", 0}}, w.dials.all())
	})

	bubble(t, "does not delay a server that a backend names meanwhile", func(t *testing.T) {
		w := newWorld(t, failover.Config{
			Backends: changing("dead", 3*time.Second, "up"),
			Refresher: discovery.RefresherFunc(func(ctx context.Context, _ discovery.RefreshRequest) ([]discovery.Server, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			}),
		})
		w.mustReach("up", 1)
		require.Equal(t, 3*time.Second, time.Since(w.start))
	})
}

func TestBackoff(t *testing.T) {
	bubble(t, "is cut short by a changed list", func(t *testing.T) {
		w := newWorld(t, failover.Config{Backends: changing("dead", time.Minute, "up"), MinBackoff: time.Hour})
		w.mustReach("up", 2)
		require.Equal(t, time.Minute, time.Since(w.start))
	})

	bubble(t, "outlasts a repeated list and a restless refresher", func(t *testing.T) {
		w := newWorld(t, failover.Config{
			MinBackoff: time.Minute,
			Backends: []discovery.Backend{discovery.Poll(time.Second, func(context.Context) ([]discovery.Server, error) {
				return servers("dead"), nil
			})},
			Refresher: discovery.RefresherFunc(func(_ context.Context, r discovery.RefreshRequest) ([]discovery.Server, error) {
				return servers(fmt.Sprint("r", r.Round)), nil
			}),
		})
		require.ErrorIs(t, w.mustFail(2), syscall.ECONNREFUSED)
		require.GreaterOrEqual(t, time.Since(w.start), 30*time.Second)
	})

	bubble(t, "is hurried only within one outage", func(t *testing.T) {
		var closed atomic.Bool
		w := newWorld(t, failover.Config{
			Backends: listing("up"), MinBackoff: time.Minute, Allow: func(discovery.Server) bool { return !closed.Load() },
		})
		w.session.Hurry()
		w.mustReach("up", 1)
		closed.Store(true)
		w.lose()
		time.AfterFunc(time.Second, w.session.Hurry)
		require.ErrorIs(t, w.mustFail(2), failover.ErrNotAllowed)
		require.Equal(t, time.Second, time.Since(w.start))
	})

	bubble(t, "slows down a server that keeps hanging up", func(t *testing.T) {
		w := newWorld(t, failover.Config{Backends: listing("up")})
		w.mustReach("up", 1)
		pause := func() time.Duration {
			start := time.Now()
			w.lose()
			w.mustReach("up", 1)
			return time.Since(start)
		}
		for _, most := range []time.Duration{0, 0, 100 * ms, 200 * ms, 400 * ms} {
			d := pause()
			require.LessOrEqual(t, d, most)
			require.GreaterOrEqual(t, d, most/2)
		}
		time.Sleep(time.Second)
		require.Zero(t, pause(), "a connection that lasted clears the record")
	})
}
