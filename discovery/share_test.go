package discovery_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
)

// upstream is a backend that a test in a synctest bubble drives by hand.
type upstream struct {
	t      *testing.T
	linger time.Duration // how long Watch takes to return once cancelled
	steps  chan func(context.Context, func([]discovery.Server))
	end    chan error

	calls, running atomic.Int32
}

func (u *upstream) Watch(ctx context.Context, update func([]discovery.Server)) error {
	u.calls.Add(1)
	assert.EqualValues(u.t, 1, u.running.Add(1), "two upstream watches at once")
	defer u.running.Add(-1)
	for {
		select {
		case step := <-u.steps:
			step(ctx, update)
		case err := <-u.end:
			return err
		case <-ctx.Done():
			time.Sleep(u.linger)
			return ctx.Err()
		}
	}
}

func (u *upstream) list(url string, warnings ...error) {
	u.steps <- func(ctx context.Context, update func([]discovery.Server)) {
		for _, w := range warnings {
			discovery.Warn(ctx, w)
		}
		list := []discovery.Server{{URL: url, Labels: map[string]string{"k": "v"}}}
		update(list)
		list[0].URL = "reused"
	}
	synctest.Wait()
}

func (u *upstream) finish(err error) {
	u.end <- err
	synctest.Wait()
}

// subscriber records its warnings and lists, and last what Watch returned.
type subscriber struct {
	cancel context.CancelFunc
	mu     sync.Mutex
	log    []string
}

func subscribe(ctx context.Context, b discovery.Backend) *subscriber {
	s := &subscriber{}
	ctx, s.cancel = context.WithCancel(ctx)
	ctx = discovery.WithWarnings(ctx, func(err error) { s.note("warn " + err.Error()) })
	go func() {
		err := b.Watch(ctx, func(list []discovery.Server) { s.note(list[0].URL) })
		s.note(fmt.Sprint("end ", err))
	}()
	synctest.Wait()
	return s
}

func (s *subscriber) note(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = append(s.log, line)
}

func (s *subscriber) saw(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	assert.Equal(t, want, s.log)
}

func withShare(t *testing.T, test func(t *testing.T, u *upstream, shared discovery.Backend)) {
	synctest.Test(t, func(t *testing.T) {
		u := &upstream{t: t, steps: make(chan func(context.Context, func([]discovery.Server))), end: make(chan error)}
		test(t, u, discovery.Share(u))
	})
}

func fresh(t *testing.T) context.Context { return discovery.WithFresh(t.Context(), true) }

func TestShareServesAllFromOneWatch(t *testing.T) {
	withShare(t, func(t *testing.T, u *upstream, shared discovery.Backend) {
		assert.Zero(t, u.calls.Load())
		first := subscribe(t.Context(), shared)
		u.list("a", errors.New("one"))
		u.list("b", errors.New("two"))
		late := subscribe(t.Context(), shared)
		first.cancel()
		first.saw(t, "warn one", "a", "warn two", "b", "end context canceled")
		u.list("c")
		late.cancel()
		late.saw(t, "warn two", "b", "c", "end context canceled")
		assert.EqualValues(t, 1, u.calls.Load())
		assert.Zero(t, u.running.Load())

		next := subscribe(t.Context(), shared)
		u.list("d")
		next.saw(t, "d")
	})
}

func TestShareWaitsForTheOldWatchToEnd(t *testing.T) {
	withShare(t, func(t *testing.T, u *upstream, shared discovery.Backend) {
		u.linger = time.Second
		subscribe(t.Context(), shared).cancel()
		synctest.Wait()
		next := subscribe(t.Context(), shared)
		assert.EqualValues(t, 1, u.calls.Load())
		u.list("a")
		u.finish(nil)
		next.saw(t, "a", "end <nil>")
	})
}

func TestShareFinalList(t *testing.T) {
	withShare(t, func(t *testing.T, u *upstream, shared discovery.Backend) {
		first := subscribe(t.Context(), shared)
		u.list("a")
		u.finish(nil)
		first.saw(t, "a", "end <nil>")
		time.Sleep(time.Hour)
		subscribe(t.Context(), shared).saw(t, "a", "end <nil>")
		assert.EqualValues(t, 1, u.calls.Load())

		asker := subscribe(fresh(t), shared)
		u.list("b")
		u.finish(nil)
		asker.saw(t, "b", "end <nil>")
		subscribe(fresh(t), shared).saw(t, "b", "end <nil>")
	})
}

func TestShareRemembersAnErrorBriefly(t *testing.T) {
	withShare(t, func(t *testing.T, u *upstream, shared discovery.Backend) {
		one, two := subscribe(t.Context(), shared), subscribe(t.Context(), shared)
		u.list("a")
		u.finish(errors.New("sick"))
		one.saw(t, "a", "end sick")
		two.saw(t, "a", "end sick")

		time.Sleep(249 * time.Millisecond)
		subscribe(t.Context(), shared).saw(t, "end sick")
		subscribe(fresh(t), shared).saw(t, "end sick")
		assert.EqualValues(t, 1, u.calls.Load())

		time.Sleep(time.Millisecond)
		retry := subscribe(t.Context(), shared)
		u.list("b")
		retry.saw(t, "b")
	})
}

func TestShareIsolatesSubscribers(t *testing.T) {
	withShare(t, func(t *testing.T, u *upstream, shared discovery.Backend) {
		var (
			seen   []string
			resume = make(chan struct{})
			ended  = make(chan error)
		)
		go func() {
			ended <- shared.Watch(t.Context(), func(list []discovery.Server) {
				seen = append(seen, list[0].URL)
				list[0].URL, list[0].Labels["k"] = "spoiled", "spoiled"
				<-resume
			})
		}()
		u.list("a")
		got, err := discovery.RefreshFrom(discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
			return shared.Watch(discovery.WithFresh(ctx, false), update)
		})).Refresh(t.Context(), discovery.RefreshRequest{})
		require.NoError(t, err)
		assert.Equal(t, []discovery.Server{{URL: "a", Labels: map[string]string{"k": "v"}}}, got)

		quick := subscribe(t.Context(), shared)
		u.list("b")
		u.list("c")
		sick := errors.New("sick")
		u.finish(sick)
		quick.saw(t, "a", "b", "c", "end sick")

		close(resume)
		require.ErrorIs(t, <-ended, sick)
		assert.Equal(t, []string{"a", "c"}, seen)
	})
}

func TestShareAsksAgainOncePerInterval(t *testing.T) {
	withShare(t, func(t *testing.T, u *upstream, shared discovery.Backend) {
		steady := subscribe(t.Context(), shared)
		u.list("a")
		asker := subscribe(fresh(t), shared)
		asker.saw(t)
		u.list("b")
		asker.saw(t, "b")

		time.Sleep(time.Second - time.Nanosecond)
		subscribe(fresh(t), shared).saw(t, "b")
		assert.EqualValues(t, 2, u.calls.Load())

		time.Sleep(time.Nanosecond)
		subscribe(fresh(t), shared).saw(t)
		assert.EqualValues(t, 3, u.calls.Load())
		u.list("c")
		steady.saw(t, "a", "b", "c")
	})
}

func TestShareIsAskedAgainThroughWrappers(t *testing.T) {
	withShare(t, func(t *testing.T, u *upstream, shared discovery.Backend) {
		var asked []bool
		cache := discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
			asked = append(asked, discovery.WantsFresh(ctx))
			return shared.Watch(ctx, update)
		})
		wrapped := discovery.Share(discovery.Named("outer", cache))
		subscribe(t.Context(), shared)
		subscribe(t.Context(), wrapped)
		u.list("a")

		asker := subscribe(fresh(t), wrapped)
		asker.saw(t)
		u.list("b")
		asker.saw(t, "b")
		assert.EqualValues(t, 2, u.calls.Load())
		assert.Equal(t, []bool{false, true}, asked)
	})
}

func TestShareLetsASlowRegistryAnswer(t *testing.T) {
	withShare(t, func(t *testing.T, u *upstream, shared discovery.Backend) {
		for range 10 {
			subscribe(fresh(t), shared)
			time.Sleep(time.Second)
		}
		assert.EqualValues(t, 1, u.calls.Load())
		subscribe(fresh(t), shared)
		assert.EqualValues(t, 2, u.calls.Load(), "a hung watch is restarted in the end")
	})
}

func TestShareUnderChurn(t *testing.T) {
	var running atomic.Int32
	refresher := discovery.RefreshFrom(discovery.Share(discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
		assert.EqualValues(t, 1, running.Add(1))
		defer running.Add(-1)
		update([]discovery.Server{{URL: "a"}})
		<-ctx.Done()
		return nil
	})))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 300 {
				got, err := refresher.Refresh(t.Context(), discovery.RefreshRequest{})
				assert.NoError(t, err) //nolint:testifylint // not on the test's goroutine
				assert.Len(t, got, 1)
			}
		})
	}
	wg.Wait()
	assert.Zero(t, running.Load())
}

func TestShareKeepsTheName(t *testing.T) {
	b := discovery.Poll(0, nil)
	assert.Equal(t, "registry", fmt.Sprint(discovery.Share(discovery.Named("registry", b))))
	assert.NotImplements(t, (*fmt.Stringer)(nil), discovery.Share(b))
	assert.ErrorIs(t, discovery.Share(nil).Watch(t.Context(), nil), discovery.ErrMisconfigured)
}
