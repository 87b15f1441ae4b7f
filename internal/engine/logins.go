package engine

import (
	"context"
	"sync"
	"time"
)

// loginStaggers is how many times Config.Stagger a server has for a login before the
// next is tried beside it.
const loginStaggers = 5

// loginTurns keeps the racing attempts of a round from all logging in at once. A login can
// be slow and costly on a healthy server, which may have to call an auth service for it.
// So one runs alone for a grace period, two run for another, and only then do all.
type loginTurns struct {
	grace time.Duration

	mu      sync.Mutex
	running int
	since   time.Time     // when running was last 0
	failed  chan struct{} // closed when a login fails, or nil
}

// wait returns how long it is until another login may start.
func (t *loginTurns) wait() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.waitLocked()
}

func (t *loginTurns) waitLocked() time.Duration {
	if t.running == 0 {
		return 0
	}
	return max(0, time.Duration(min(t.running, 2))*t.grace-time.Since(t.since))
}

// take returns once a login may start, or ctx has ended. A login that then fails
// must call [loginTurns.fail]. One that succeeds ends the round.
func (t *loginTurns) take(ctx context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for wait := t.waitLocked(); wait > 0 && ctx.Err() == nil; wait = t.waitLocked() {
		if t.failed == nil {
			t.failed = make(chan struct{})
		}
		failed := t.failed
		t.mu.Unlock()
		select {
		case <-time.After(wait):
		case <-failed:
		case <-ctx.Done():
		}
		t.mu.Lock()
	}
	if t.running == 0 {
		t.since = time.Now()
	}
	t.running++
}

func (t *loginTurns) fail() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running--
	if t.failed != nil {
		close(t.failed)
		t.failed = nil
	}
}
