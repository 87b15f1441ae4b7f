package engine_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/selector"
)

func TestSelector(t *testing.T) {
	bubble(t, "is told of every attempt", func(t *testing.T) {
		var calls recorder[string]
		w := newWorld(t, failover.Config{
			Backends: listing("dead", "silent", "up"),
			Selector: selector.Func(func(ctx context.Context, a selector.Attempt) (discovery.Server, error) {
				_, bounded := ctx.Deadline()
				assert.True(t, bounded)
				if len(a.Candidates) == 0 {
					return discovery.Server{}, selector.ErrExhausted
				}
				c := a.Candidates[0]
				calls.add(fmt.Sprintf("%d %s from %q: %d on offer, %s (%d), %d failed, %d pending",
					a.Number, a.Reason, hostOf(a.Current), len(a.Candidates), hostOf(c.Server), c.Failures, len(a.Failed), len(a.Pending)))
				return c.Server, nil
			}),
		})
		w.mustReach("up", 1)
		w.lose()
		w.mustReach("up", 1)
		require.Equal(t, []string{
			`1 first_connect from "": 3 on offer, dead (0), 0 failed, 0 pending`,
			`2 first_connect from "": 2 on offer, silent (0), 1 failed, 0 pending`,
			`3 first_connect from "": 1 on offer, up (0), 1 failed, 1 pending`,
			`1 lost from "up": 1 on offer, silent (0), 0 failed, 0 pending`,
			`2 lost from "up": 1 on offer, dead (1), 0 failed, 1 pending`,
		}, calls.all()[:5])
	})

	bubble(t, "works on copies", func(t *testing.T) {
		labels := map[string]string{"rack": "1"}
		w := newWorld(t, failover.Config{
			Backends: []discovery.Backend{static.Servers(discovery.Server{URL: "a", Labels: labels}, discovery.Server{URL: "b", Labels: labels})},
			Selector: selector.Func(func(ctx context.Context, a selector.Attempt) (discovery.Server, error) {
				for _, c := range a.Candidates {
					assert.Equal(t, labels, c.Labels)
					clear(c.Labels)
				}
				for i, f := range a.Failed {
					assert.NotEmpty(t, f.Server.URL)
					a.Failed[i] = discovery.Failure{}
				}
				return selector.Ordered().Select(ctx, a)
			}),
		})
		require.ErrorIs(t, w.mustFail(1), syscall.ECONNREFUSED)
	})

	bubble(t, "runs one call at a time, even past its deadline", func(t *testing.T) {
		var calls, running atomic.Int32
		w := newWorld(t, failover.Config{Selector: selector.Func(func(context.Context, selector.Attempt) (discovery.Server, error) {
			assert.EqualValues(t, 1, running.Add(1))
			defer running.Add(-1)
			if calls.Add(1) == 1 {
				time.Sleep(time.Minute)
			}
			return discovery.Server{URL: "up"}, nil
		})})
		require.ErrorContains(t, w.mustFail(1), "selector: no answer within Config.AskTimeout of 5s")
		w.mustReach("up", 0)
		require.EqualValues(t, 2, calls.Load())
	})

	bubble(t, "is offered what was held back once it declines the rest", func(t *testing.T) {
		w := newWorld(t, failover.Config{
			Backends: listing("up1", "up2"),
			Selector: selector.Filter(func(c selector.Candidate) bool { return hostOf(c.Server) == "up1" }, selector.Ordered()),
		})
		w.mustReach("up1", 1)
		w.lose()
		w.mustReach("up1", 1)
		require.Empty(t, eventsOf[failover.Escalated](&w.events))
	})
}

func TestARoundEnds(t *testing.T) {
	alone := func(t *testing.T, pick func(number int) (string, error)) *world {
		return newWorld(t, failover.Config{Selector: selector.Func(func(_ context.Context, a selector.Attempt) (discovery.Server, error) {
			url, err := pick(a.Number)
			return discovery.Server{URL: url}, err
		})})
	}
	bubble(t, "on an error, after its attempts in flight", func(t *testing.T) {
		w := alone(t, func(n int) (string, error) {
			if n == 1 {
				return "silent", nil
			}
			return "", io.ErrNoProgress
		})
		require.ErrorIs(t, w.mustFail(1), io.ErrNoProgress)
		require.Equal(t, 2*time.Second, time.Since(w.start))
	})
	bubble(t, "on a key that it has tried", func(t *testing.T) {
		w := alone(t, func(n int) (string, error) { return []string{"dead", "tls://DEAD:4222"}[n%2], nil })
		require.ErrorIs(t, w.mustFail(1), syscall.ECONNREFUSED)
		require.Len(t, w.dialled(), 1)
	})
	bubble(t, "after 16 unlisted servers", func(t *testing.T) {
		w := alone(t, func(n int) (string, error) { return fmt.Sprint("dead", n), nil })
		require.ErrorIs(t, w.mustFail(1), syscall.ECONNREFUSED)
		require.Len(t, w.dialled(), 16)
	})
	bubble(t, "although its records never settle", func(t *testing.T) {
		load := 0
		w := newWorld(t, failover.Config{
			GiveUpAfter: time.Minute,
			Stagger:     500 * ms,
			Backends: []discovery.Backend{discovery.Poll(50*ms, func(context.Context) ([]discovery.Server, error) {
				load++
				return []discovery.Server{{URL: "silent1", Weight: load}, {URL: "silent2", Weight: load}}, nil
			})},
			Refresher: answering("up"),
		})
		w.mustReach("up", 1)
	})
}

func TestCooldown(t *testing.T) {
	bubble(t, "holds a failed server back for a while", func(t *testing.T) {
		w := newWorld(t, failover.Config{Backends: listing("dead", "up1", "up2"), Cooldown: time.Second})
		w.mustReach("up1", 1)
		w.lose()
		w.mustReach("up2", 1)
		time.Sleep(time.Second)
		w.lose()
		w.mustReach("up1", 1)
		require.Equal(t, []string{"dead", "up1", "up2", "dead", "up1"}, w.dialled())
	})
}

func TestRacing(t *testing.T) {
	for limit, want := range map[int]map[time.Duration]int{
		0: {0: 1, 100 * ms: 2, 200 * ms: 6, 300 * ms: 7},
		4: {0: 1, 100 * ms: 2, 200 * ms: 1},
		1: {0: 1},
	} {
		bubble(t, fmt.Sprint("widens up to MaxParallel ", limit), func(t *testing.T) {
			var urls []string
			for i := range 20 {
				urls = append(urls, fmt.Sprint("silent", i))
			}
			w := newWorld(t, failover.Config{Backends: listing(append(urls, "up")...), MaxParallel: limit})
			w.mustReach("up", 1)
			got := map[time.Duration]int{}
			for _, d := range w.dials.all() {
				if d.at < 2*time.Second { // before the first timeout
					got[d.at]++
				}
			}
			require.Equal(t, want, got)
		})
	}

	bubble(t, "takes in a late list", func(t *testing.T) {
		w := newWorld(t, failover.Config{Backends: changing("silent", 700*ms, "up")})
		w.mustReach("up", 1)
		require.Equal(t, 700*ms, time.Since(w.start))
		attempts := eventsOf[failover.Attempted](&w.events)
		require.Len(t, attempts, 2)
		require.ErrorIs(t, attempts[1].Err, failover.ErrAbandoned)
	})
}

func TestAttemptsThatAreNeverDialled(t *testing.T) {
	bubble(t, "Allow and profiles", func(t *testing.T) {
		w := newWorld(t, failover.Config{
			Backends:  []discovery.Backend{static.Servers(discovery.Server{URL: "up1"}, discovery.Server{URL: "up2", Profile: "edge"})},
			Refresher: answering("up3", "dead"),
			Allow:     func(s discovery.Server) bool { return !slices.Contains([]string{"up1", "up3"}, hostOf(s)) },
		})
		err := w.mustFail(1)
		require.ErrorIs(t, err, failover.ErrNotAllowed)
		require.ErrorIs(t, err, failover.ErrUnknownProfile)
		require.Equal(t, []string{"dead"}, w.dialled())
	})
}
