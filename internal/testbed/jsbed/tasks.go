package jsbed

import (
	"context"
	"sync"
	"testing"
	"time"
)

// pollInterval is the pause between looks at a condition, and before a retry.
const pollInterval = 20 * time.Millisecond

// tasks is a set of goroutines that end together.
type tasks struct {
	sync.WaitGroup
	ctx  context.Context
	stop func() // cancels ctx and waits for the goroutines
}

func newTasks(tb testing.TB) *tasks {
	ctx, cancel := context.WithCancel(tb.Context())
	t := &tasks{ctx: ctx}
	t.stop = func() {
		cancel()
		t.Wait()
	}
	tb.Cleanup(t.stop)
	return t
}

// every runs repeat in a new goroutine.
func (t *tasks) every(interval time.Duration, do func()) {
	t.Go(func() { repeat(t.ctx, interval, do) })
}

// repeat calls do at each interval, until ctx ends.
func repeat(ctx context.Context, interval time.Duration, do func()) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-tick.C:
			do()
		case <-ctx.Done():
		}
	}
}

// onStop calls do when the tasks are stopped.
func (t *tasks) onStop(do func()) {
	t.Go(func() {
		<-t.ctx.Done()
		do()
	})
}
