package engine

import (
	"context"
	"sync"
	"time"
)

const (
	// loginStaggers is how many times Config.Stagger a server has for a login before the
	// next is tried beside it.
	loginStaggers = 5
	// A server greets within a round trip of the connect, or a few with TLS. Once a whole
	// Stagger has passed without that, the next servers are given greetingTrips of them,
	// but no less than the minStaggerPart of a Stagger.
	greetingTrips  = 10
	minStaggerPart = 50
)

// pace says how fast the race of one round may grow. Its attempts share it.
//
// It also keeps them from all logging in at once. A login can be slow and costly on a
// healthy server, which may have to call an auth service for it. So one runs alone for a
// grace period, two run for another, and only then do all.
type pace struct {
	stagger time.Duration

	mu        sync.Mutex
	roundTrip time.Duration // the longest that a socket has taken to connect, or 0
	logins    int           // that are running
	since     time.Time     // when there were last none
	failed    chan struct{} // closed when a login fails, or nil
}

func (p *pace) connected(took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.roundTrip = max(p.roundTrip, took)
}

// nextStagger returns the time until the race grows again, now that it has had to grow.
// If no socket has connected, the servers may only be far away.
func (p *pace) nextStagger() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.roundTrip == 0 {
		return p.stagger
	}
	return min(p.stagger, max(greetingTrips*p.roundTrip, p.stagger/minStaggerPart))
}

// loginWait returns how long it is until another login may start.
func (p *pace) loginWait() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.loginWaitLocked()
}

func (p *pace) loginWaitLocked() time.Duration {
	gracePeriods := time.Duration(min(p.logins, 2))
	return max(0, time.Until(p.since.Add(gracePeriods*loginStaggers*p.stagger)))
}

// startLogin returns once a login may start, or ctx has ended. A login that then fails
// must call [pace.loginFailed]. One that succeeds ends the round.
func (p *pace) startLogin(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for wait := p.loginWaitLocked(); wait > 0 && ctx.Err() == nil; wait = p.loginWaitLocked() {
		if p.failed == nil {
			p.failed = make(chan struct{})
		}
		failed := p.failed
		p.mu.Unlock()
		select {
		case <-time.After(wait):
		case <-failed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	if p.logins == 0 {
		p.since = time.Now()
	}
	p.logins++
}

func (p *pace) loginFailed() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.logins--
	if p.failed != nil {
		close(p.failed)
		p.failed = nil
	}
}
