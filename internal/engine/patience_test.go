package engine_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/selector"
)

func TestASlowBackendIsStaleAndMayFinish(t *testing.T) {
	for needs, starts := range map[time.Duration]int32{20 * time.Second: 1, 3 * time.Minute: 3} {
		bubble(t, needs.String(), func(t *testing.T) {
			var started atomic.Int32
			slow := discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
				started.Add(1)
				if backoff.Sleep(ctx, needs) {
					update(servers("up"))
				}
				<-ctx.Done()
				return nil
			})
			w := newWorld(t, failover.Config{Backends: []discovery.Backend{slow}})
			require.ErrorContains(t, w.mustFail(2), "has not answered within 5s")
			assert.True(t, w.Snapshot().Backends[0].Stale)
			w.mustReach("up", 0)
			assert.False(t, w.Snapshot().Backends[0].Stale)
			assert.Equal(t, starts, started.Load())
		})
	}
}

func TestListedServersComeBeforeAnOldAnswerOfTheRefresher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list := make(chan []discovery.Server, 1)
		primary := discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
			for {
				select {
				case servers := <-list:
					update(servers)
				case <-ctx.Done():
					return nil
				}
			}
		})
		standby := discovery.RefresherFunc(func(context.Context, discovery.RefreshRequest) ([]discovery.Server, error) {
			return servers("up-standby"), nil
		})
		list <- servers("down")
		w := newWorld(t, failover.Config{Backends: []discovery.Backend{primary}, Refresher: standby, Selector: selector.Random()})
		w.mustReach("up-standby", 1)
		list <- servers("up1", "up2")
		synctest.Wait()
		for range 30 {
			time.Sleep(2 * time.Second)
			w.lose()
			host, err := w.connect(1)
			require.NoError(t, err)
			assert.NotEqual(t, "up-standby", host)
		}
	})
}

func TestAServerThatHasGreetedIsGivenLonger(t *testing.T) {
	slow := func(n int, login time.Duration) (hosts []string) {
		for i := range n {
			hosts = append(hosts, fmt.Sprintf("up%d-%s", i, login))
		}
		return hosts
	}
	for name, tc := range map[string]struct {
		hosts  []string
		logins int
		took   time.Duration
	}{
		"a login of 400 ms":          {slow(5, 400*time.Millisecond), 1, 400 * time.Millisecond},
		"of 900 ms":                  {slow(5, 900*time.Millisecond), 2, 900 * time.Millisecond},
		"behind a silent server":     {append([]string{"silent"}, slow(5, 400*time.Millisecond)...), 1, 500 * time.Millisecond},
		"one that greets, and hangs": {[]string{"up-1h", "up"}, 2, 500 * time.Millisecond},
		"many such":                  {append(slow(3, time.Hour), "up-1ms"), 4, time.Second + time.Millisecond},
	} {
		bubble(t, name, func(t *testing.T) {
			w := newWorld(t, failover.Config{Backends: listing(tc.hosts...)})
			_, err := w.connect(1)
			require.NoError(t, err)
			assert.Len(t, w.logins.all(), tc.logins)
			assert.Equal(t, tc.took, time.Since(w.start))
		})
	}
}

func TestFailoverWindowSpreadsAFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const window, clients = 10 * time.Second, 200
		var asked recorder[time.Time]
		var lostAt atomic.Pointer[time.Time]
		registry := discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
			if lostAt.Load() == nil {
				update(servers("up1"))
			} else {
				asked.add(time.Now())
				update(servers("up2"))
			}
			<-ctx.Done()
			return nil
		})
		cfg := failover.Config{
			Backends: []discovery.Backend{registry}, FailoverWindow: window,
			Allow: func(s discovery.Server) bool { return lostAt.Load() == nil || hostOf(s) == "up2" },
		}
		var fleet []*world
		for range clients {
			w := newWorld(t, cfg)
			w.mustReach("up1", 1)
			fleet = append(fleet, w)
		}
		require.Zero(t, time.Since(fleet[0].start), "a first connect does not wait")

		lostAt.Store(new(time.Now()))
		var dialled recorder[time.Time]
		for _, w := range fleet {
			w.lose()
			go func() {
				if _, err := w.session.Connect(t.Context(), engine.Limits{}); err == nil {
					dialled.add(time.Now())
				}
			}()
		}
		time.Sleep(window)
		synctest.Wait()
		for _, times := range [][]time.Time{asked.all(), dialled.all()} {
			require.Len(t, times, clients)
			bySecond := make([]int, window/time.Second)
			for _, at := range times {
				bySecond[at.Sub(*lostAt.Load())/time.Second]++
			}
			assert.Less(t, slices.Max(bySecond), clients/4)
		}
	})
}

func TestTheRaceGrowsFasterAmongServersThatAreNear(t *testing.T) {
	for connect, want := range map[time.Duration]time.Duration{
		time.Millisecond:       110 * time.Millisecond,
		5 * time.Millisecond:   150 * time.Millisecond,
		50 * time.Millisecond:  200 * time.Millisecond,
		150 * time.Millisecond: 200 * time.Millisecond,
	} {
		bubble(t, connect.String(), func(t *testing.T) {
			var hosts []string
			for i := range 8 {
				hosts = append(hosts, fmt.Sprintf("silent%d-%s", i, connect))
			}
			w := newWorld(t, failover.Config{Backends: listing(append(hosts, "up")...)})
			w.mustReach("up", 1)
			assert.Equal(t, want, time.Since(w.start))
			time.Sleep(connect) // for the dials that have lost
		})
	}
}
