package discovery

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// errorCacheTime is how long a new subscriber is given the last upstream error
	// instead of a new Watch.
	errorCacheTime = 250 * time.Millisecond
	// restartInterval is the least time between two restarts for a fresh list.
	restartInterval = time.Second
	// minAnswerTime is how long an upstream Watch that has yet to answer is
	// safe from restarts, without which a slow registry would never get to answer.
	minAnswerTime = 10 * restartInterval
)

// WantsFresh reports whether the caller of the Watch that was given ctx has run
// out of servers. A backend that keeps a cache, as [Share] does, should then
// read its registry again. Other backends have no need to ask.
func WantsFresh(ctx context.Context) bool {
	fresh, _ := ctx.Value(freshKey{}).(bool)
	return fresh
}

// WithFresh returns a context for which [WantsFresh] reports fresh. It is for
// code that calls Watch itself; a connection does this for its backends. The
// context carries the request so that it passes through any wrapper of a backend.
func WithFresh(ctx context.Context, fresh bool) context.Context {
	return context.WithValue(ctx, freshKey{}, fresh)
}

type freshKey struct{}

// Share returns a Backend that serves any number of connections from one Watch
// of b, and goes by b's name. That Watch starts with the first connection and
// ends with the last.
//
// Each connection gets a copy of each list, with its warnings. A late one gets
// the current list at once, and a slow one skips to the newest. A final list
// is final for all. An error goes to all, and to any that come in the next
// 250 ms. Connections that run out of servers have b asked again, at most once
// a second between them.
func Share(b Backend) Backend {
	s := &shared{backend: b, slot: make(chan struct{}, 1)}
	if name, ok := b.(fmt.Stringer); ok {
		return Named(name.String(), s)
	}
	return s
}

type shared struct {
	backend Backend
	slot    chan struct{} // full while backend.Watch runs

	mu         sync.Mutex // also guards the fields of every feed
	feed       *feed      // the one that new subscribers join, or nil
	askedAgain time.Time  // when a subscriber last had the backend asked again
}

// feed is the upstream Watch as subscribers see it: it lasts through restarts,
// until the backend returns by itself or the last subscriber leaves.
type feed struct {
	stop context.CancelFunc
	done chan struct{} // closed when the feed's goroutine has ended

	subscribers int
	latest      *listing      // nil before the first list
	changed     chan struct{} // closed and replaced on each list, and at the end

	restart context.CancelFunc // ends the current Watch; nil before the first
	asked   time.Time          // when that Watch began; zero once it has answered

	ended time.Time // zero while the feed lasts
	err   error
}

// listing is one list and its warnings. It never changes.
type listing struct {
	servers  []Server
	warnings []error
}

func (s *shared) Watch(ctx context.Context, update func([]Server)) error {
	if s.backend == nil {
		return fmt.Errorf("%w: Share needs a backend", ErrMisconfigured)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	f, seen := s.join(WantsFresh(ctx))
	defer s.leave(f)

	for {
		s.mu.Lock()
		latest, changed, ended, err := f.latest, f.changed, !f.ended.IsZero(), f.err
		s.mu.Unlock()

		if latest != seen {
			seen = latest
			for _, warning := range latest.warnings {
				Warn(ctx, warning)
			}
			update(cloneList(latest.servers))
		}
		if ended {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// join subscribes to a feed. If the subscriber must not be given the feed's latest
// list, that list is returned as outdated.
func (s *shared) join(wantFresh bool) (f *feed, outdated *listing) {
	s.mu.Lock()
	defer s.mu.Unlock()

	again := wantFresh && time.Since(s.askedAgain) >= restartInterval
	f = s.feed
	switch {
	case f == nil:
		f = s.start(wantFresh)
	case f.err != nil && time.Since(f.ended) < errorCacheTime:
		outdated = f.latest
	case f.err != nil, again && !f.ended.IsZero():
		f = s.start(wantFresh)
	case again && f.restart != nil && time.Since(f.asked) >= minAnswerTime:
		s.askedAgain, f.asked = time.Now(), time.Now()
		f.restart()
		outdated = f.latest
	}
	f.subscribers++
	return f, outdated
}

// leave unsubscribes. The last to go ends the upstream Watch and waits for it.
func (s *shared) leave(f *feed) {
	s.mu.Lock()
	f.subscribers--
	last := f.subscribers == 0
	if last {
		f.stop()
		if f.ended.IsZero() {
			s.feed = nil
		}
	}
	s.mu.Unlock()

	if last {
		<-f.done
	}
}

// start makes a new feed the current one. s.mu is held.
func (s *shared) start(again bool) *feed {
	if again {
		s.askedAgain = time.Now()
	}
	ctx, stop := context.WithCancel(context.Background())
	f := &feed{stop: stop, done: make(chan struct{}), changed: make(chan struct{})}
	s.feed = f

	go func() {
		defer close(f.done)
		select {
		case s.slot <- struct{}{}:
			defer func() { <-s.slot }()
		case <-ctx.Done():
			return
		}
		for ctx.Err() == nil && !s.watchUpstream(WithFresh(ctx, again), f) {
			again = true
		}
	}()
	return f
}

// watchUpstream runs one Watch of the backend, and reports whether it ended by
// itself, and so ended the feed.
func (s *shared) watchUpstream(ctx context.Context, f *feed) bool {
	ctx, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	f.restart, f.asked = cancel, time.Now()
	s.mu.Unlock()

	var warnings []error
	warn := func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		warnings = append(warnings, err)
	}
	err := s.backend.Watch(WithWarnings(ctx, warn), func(list []Server) {
		list = cloneList(list)
		s.mu.Lock()
		defer s.mu.Unlock()
		if ctx.Err() == nil {
			f.latest, f.asked = &listing{list, warnings}, time.Time{}
			f.wake()
		}
		warnings = nil
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	defer cancel() // under the lock, so that no update can follow the end
	if ctx.Err() != nil {
		return false
	}
	f.ended, f.err = time.Now(), err
	f.wake()
	return true
}

func (f *feed) wake() {
	close(f.changed)
	f.changed = make(chan struct{})
}
