package register_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/register"
)

var errDown = errors.New("down")

// world is the store, the checked server and the listener of one registration.
type world struct {
	start time.Time
	stop  func() error

	mu             sync.Mutex
	calls, changes []string
	health, fault  error
	hang           bool
}

func run(t *testing.T, w *world, r discovery.Registration) {
	w.start = time.Now()
	r.Server.URL, r.TTL = "a", 9*time.Second
	r.OnChange = func(state discovery.RegistrationState, err error) {
		w.set(func() { w.changes = append(w.changes, fmt.Sprint(state, " ", err)) })
	}
	r, err := register.Prepare(r)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- register.Run(ctx, r, w) }()
	w.stop = func() error {
		cancel()
		return <-ended
	}
	synctest.Wait()
}

func (w *world) set(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) check(context.Context) (err error) {
	w.set(func() { err = w.health })
	return err
}

func (w *world) call(ctx context.Context, name string) (err error) {
	var hang bool
	w.set(func() {
		w.calls = append(w.calls, fmt.Sprint(time.Since(w.start), " ", name))
		err, hang = w.fault, w.hang
	})
	if hang {
		<-ctx.Done()
	}
	return errors.Join(err, ctx.Err())
}

func (w *world) Keep(ctx context.Context, s discovery.Server) error {
	if s.Draining {
		return w.call(ctx, "drain")
	}
	return w.call(ctx, "keep")
}

func (w *world) Withdraw(ctx context.Context, s discovery.Server, cause error) error {
	if s.Draining {
		return w.call(ctx, "withdraw draining")
	}
	return w.call(ctx, fmt.Sprint("withdraw: ", cause))
}

func (w *world) Remove(ctx context.Context) error { return w.call(ctx, "remove") }

func TestRenewsThreeTimesATTLAndRemoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{}
		run(t, w, discovery.Registration{Check: w.check})
		pass(7 * time.Second)
		require.NoError(t, w.stop())
		assert.Equal(t, []string{"0s keep", "3s keep", "6s keep", "7s remove"}, w.calls)
		assert.Equal(t, []string{"listed <nil>", "withdrawn <nil>"}, w.changes)
	})
}

func TestFollowsTheCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{health: errDown}
		run(t, w, discovery.Registration{Check: w.check})
		for _, health := range []error{nil, fmt.Errorf("lame duck: %w", discovery.ErrDraining), nil, errDown} {
			w.set(func() { w.health = health })
			pass(time.Second)
		}
		require.NoError(t, w.stop())
		assert.Equal(t, []string{"0s withdraw: down", "1s keep", "2s drain", "3s keep", "4s withdraw: down", "4s remove"}, w.calls)
		assert.Equal(t, []string{"withdrawn down", "listed <nil>", "draining <nil>", "listed <nil>", "withdrawn down"}, w.changes)
	})
}

func TestStuckCheckWithdrawsAndIsNotCalledAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, release, checks := &world{}, make(chan struct{}), 0
		run(t, w, discovery.Registration{Check: func(context.Context) error {
			w.set(func() { checks++ })
			<-release
			return nil
		}})
		pass(time.Minute)
		w.set(func() { assert.Equal(t, 1, checks) })
		close(release)
		pass(2 * time.Second)
		require.NoError(t, w.stop())
		assert.Contains(t, w.calls[0], "3s withdraw: the check gave no answer")
		assert.Equal(t, "listed <nil>", w.changes[1])
	})
}

func TestDrainActsAtOnceAndLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, drain := &world{}, make(chan struct{})
		run(t, w, discovery.Registration{Drain: drain})
		pass(time.Second)
		close(drain)
		pass(4 * time.Second)
		require.NoError(t, w.stop())
		assert.Equal(t, []string{"0s keep", "1s drain", "4s drain", "5s remove"}, w.calls)
		assert.Equal(t, []string{"listed <nil>", "draining <nil>", "withdrawn <nil>"}, w.changes)
	})
}

func TestRetriesBackOffAndAreReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{fault: errDown}
		run(t, w, discovery.Registration{})
		pass(100 * time.Millisecond)
		w.set(func() { assert.Len(t, w.calls, 2) })
		pass(time.Minute)
		w.set(func() {
			assert.InDelta(t, 35, len(w.calls), 11, "five quick tries, then one every 1.5 to 3 seconds")
			w.fault = nil
		})
		pass(3 * time.Second)
		require.NoError(t, w.stop())
		assert.Equal(t, []string{"unknown down", "listed <nil>", "withdrawn <nil>"}, w.changes)
	})
}

func TestSilentRegistryHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{hang: true}
		run(t, w, discovery.Registration{})
		pass(4 * time.Second)
		require.ErrorContains(t, w.stop(), "removing the record for nats://a:4222, which will expire instead")
		assert.Equal(t, 7*time.Second, time.Since(w.start))
		assert.Equal(t, []string{"unknown context deadline exceeded"}, w.changes)
	})
}

func TestPrepareFillsInDefaults(t *testing.T) {
	for url, id := range map[string]string{"A": "a-4222", "tls://[::1]:1": "--1-1", "wss://a/b": "ws-a-443-b"} {
		r, err := register.Prepare(discovery.Registration{Server: discovery.Server{URL: url}})
		require.NoError(t, err)
		assert.Equal(t, id, r.ID)
		assert.Equal(t, 10*time.Second, r.TTL)
		assert.Equal(t, time.Second, r.CheckEvery)
		assert.False(t, r.Server.Draining)
	}
}

func TestPrepareRefuses(t *testing.T) {
	a := discovery.Server{URL: "a"}
	for want, r := range map[string]discovery.Registration{
		`no "url"`:               {},
		"holds credentials":      {Server: discovery.Server{URL: "u:hunter2@a"}},
		"TTL is below":           {Server: a, TTL: time.Second - 1},
		"CheckEvery is negative": {Server: a, CheckEvery: -1},
		"ID has":                 {Server: a, ID: "../a"},
	} {
		_, err := register.Prepare(r)
		require.ErrorIs(t, err, discovery.ErrMisconfigured)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestDrainingServerStaysDrainingOnItsWayOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{health: discovery.ErrDraining}
		run(t, w, discovery.Registration{Check: w.check})
		w.set(func() { w.health = errDown })
		pass(time.Second)
		require.NoError(t, w.stop())
		assert.Equal(t, []string{"0s drain", "1s withdraw draining", "1s remove"}, w.calls)
	})
}
