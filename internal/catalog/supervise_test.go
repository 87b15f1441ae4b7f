package catalog_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/catalog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 5 * time.Second

var errDown = errors.New("registry is down")

// watched is a catalog with a record of its events.
type watched struct {
	*catalog.Catalog
	mu     sync.Mutex
	events []failover.Event
}

func watch(t *testing.T, backends ...discovery.Backend) *watched {
	w := &watched{}
	w.Catalog = catalog.New(t.Context(), catalog.Options{Backends: backends, Patience: patience, Emit: func(e failover.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events = append(w.events, e)
	}})
	synctest.Wait()
	return w
}

func eventsOf[E failover.Event](w *watched) (events []E) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.events {
		if e, ok := e.(E); ok {
			events = append(events, e)
		}
	}
	return events
}

func (w *watched) urls() (urls []string) {
	for _, e := range w.View().Entries {
		urls = append(urls, e.URL)
	}
	return urls
}

// manual is a backend that the test drives.
type manual struct {
	lists chan []discovery.Server
	errs  chan error
}

func newManual() manual { return manual{make(chan []discovery.Server), make(chan error)} }

func (m manual) Watch(ctx context.Context, update func([]discovery.Server)) error {
	for {
		select {
		case list := <-m.lists:
			update(list)
		case err := <-m.errs:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m manual) list(list ...discovery.Server) {
	m.lists <- list
	synctest.Wait()
}

func (m manual) fail(err error) {
	m.errs <- err
	synctest.Wait()
}

func servers(urls ...string) (list []discovery.Server) {
	for _, url := range urls {
		list = append(list, discovery.Server{URL: url})
	}
	return list
}

func TestAFailingWatchIsRetriedWithBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newManual()
		watch(t, m)
		pause := func() time.Duration {
			m.fail(errDown)
			start := time.Now()
			m.list() // a list alone does not reset the backoff
			return time.Since(start)
		}
		for _, ms := range []time.Duration{100, 200, 400, 800, 1600, 3200, 5000, 5000} {
			d := pause()
			require.LessOrEqual(t, d, ms*time.Millisecond)
			require.GreaterOrEqual(t, d, ms*time.Millisecond/2)
		}
		time.Sleep(time.Minute)
		require.LessOrEqual(t, pause(), 100*time.Millisecond, "a long run resets it")
	})
}

func TestAStaleBackendKeepsItsListUntilItRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newManual()
		w := watch(t, discovery.Named("registry", m))
		m.list(servers("a:1")...)
		since := time.Now()
		m.fail(errDown)
		m.fail(errDown)
		require.Equal(t, []string{"nats://a:1"}, w.urls())
		require.Equal(t, []failover.BackendStale{{Source: "registry", Err: errDown}}, eventsOf[failover.BackendStale](w))
		require.Equal(t, []failover.BackendState{
			{Name: "registry", Size: 1, Updated: since, Stale: true, Err: errDown, StaleSince: since},
		}, w.Backends())
		require.ErrorIs(t, errors.Join(w.Troubles()...), errDown)

		m.list(servers("b:1")...)
		require.Equal(t, []string{"nats://b:1"}, w.urls())
		require.Equal(t, []failover.BackendRecovered{{Source: "registry", StaleFor: time.Since(since)}}, eventsOf[failover.BackendRecovered](w))
		require.False(t, w.Backends()[0].Stale)
		require.Empty(t, w.Troubles())
	})
}

func TestUpdateCopiesAndEndsWithItsWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list := []discovery.Server{{URL: "a:1", Labels: map[string]string{"rack": "1"}}}
		updates := make(chan func([]discovery.Server), 2)
		w := watch(t, discovery.BackendFunc(func(_ context.Context, update func([]discovery.Server)) error {
			update(list)
			updates <- update
			return nil
		}))
		late := <-updates
		list[0].URL, list[0].Labels["rack"] = "b:1", "2"
		late(list)
		require.Equal(t, []string{"nats://a:1"}, w.urls())
		require.Equal(t, "1", w.View().Entries[0].Labels["rack"])

		w.AskAgain(t.Context())
		time.Sleep(time.Minute)
		require.Empty(t, updates, "a final list is not watched again")
	})
}

func TestAwaitFirst(t *testing.T) {
	after := func(d time.Duration, err error, urls ...string) discovery.Backend {
		return discovery.BackendFunc(func(_ context.Context, update func([]discovery.Server)) error {
			if time.Sleep(d); err == nil {
				update(servers(urls...))
			}
			return err
		})
	}
	const s, ms = time.Second, time.Millisecond
	for name, tc := range map[string]struct {
		backends []discovery.Backend
		silent   bool // adds a backend that never answers
		want     time.Duration
		err      error
	}{
		"no backends":           {},
		"all answer":            {backends: []discovery.Backend{after(s, nil, "a"), after(1100*ms, nil, "b")}, want: 1100 * ms},
		"a straggler":           {backends: []discovery.Backend{after(s, nil, "a")}, silent: true, want: 1250 * ms},
		"an empty list first":   {backends: []discovery.Backend{after(0, nil), after(2*s, nil, "a")}, want: 2 * s},
		"an error is an answer": {backends: []discovery.Backend{after(s, errDown)}, want: s},
		"silence":               {silent: true, want: patience},
		"misconfigured":         {backends: []discovery.Backend{static.New("a:port")}, silent: true, err: discovery.ErrMisconfigured},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				backends := slices.Clone(tc.backends)
				if tc.silent {
					backends = append(backends, newManual())
				}
				start := time.Now()
				require.ErrorIs(t, watch(t, backends...).AwaitFirst(t.Context()), tc.err)
				require.Equal(t, tc.want, time.Since(start))
			})
		})
	}
}

func TestAskAgainIsRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reasked atomic.Int32
		w := watch(t, discovery.Poll(time.Hour, func(ctx context.Context) ([]discovery.Server, error) {
			if discovery.WantsFresh(ctx) {
				reasked.Add(1)
			}
			return servers("a:1"), nil
		}))
		version := w.View().Version
		for range 30 {
			w.AskAgain(t.Context())
			time.Sleep(time.Second / 10)
		}
		require.EqualValues(t, 3, reasked.Load())
		require.Equal(t, version, w.View().Version, "the same list is no change")
		require.Empty(t, eventsOf[failover.BackendStale](w), "a restart is no failure")
	})
}

func TestAskAgainLetsASlowBackendFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watches atomic.Int32
		w := watch(t, discovery.BackendFunc(func(ctx context.Context, _ func([]discovery.Server)) error {
			watches.Add(1)
			<-ctx.Done()
			return nil
		}))
		time.Sleep(time.Minute - time.Millisecond)
		w.AskAgain(t.Context())
		require.EqualValues(t, 1, watches.Load())

		time.Sleep(time.Millisecond)
		start := time.Now()
		w.AskAgain(t.Context())
		require.EqualValues(t, 2, watches.Load())
		require.Equal(t, time.Second, time.Since(start))
		require.EqualError(t, errors.Join(w.Troubles()...), "backend 1: has not answered within 5s")
	})
}
