package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/selector"
)

var (
	errSameServer = errors.New("it is the server in use, by another address")
	errCannotMove = fmt.Errorf("the connection may not reconnect, so a move is an %w", errors.ErrUnsupported)
)

// Move leaves the current server for the selector's next pick, once that has
// accepted the login. It returns when the new stream is the session's.
func (s *Session) Move(ctx context.Context) error {
	s.mu.Lock()
	t := s.current
	s.mu.Unlock()
	switch {
	case t == nil:
		return nats.ErrDisconnected
	case !t.canMove():
		return errCannotMove
	}
	next, err := t.move(ctx, t.newSearch(selector.ReasonRequested), (*round).climb)
	if err != nil {
		return err
	}
	select {
	case <-next.begun:
		return nil
	case <-next.Context().Done():
		return context.Cause(next.Context())
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *tenure) canMove() bool { return t.client.Leave != nil || t.client.Splice != nil }

// considerLeaving has the tenure look for a reason to move. It does not block.
func (t *tenure) considerLeaving() {
	if !t.session.engine.cfg.NoAutoMove && t.canMove() {
		t.mover.put(struct{}{})
	}
}

// leaveWhileDue tries to move for as long as there is a reason to. Every try,
// and so every question to a registry, starts at a random moment of the move
// window, since a whole fleet gets the same news at the same time.
func (t *tenure) leaveWhileDue() {
	e, ctx := t.session.engine, t.Context()
	if !t.isCurrent() || t.due() == "" {
		return
	}
	q, window := t.newSearch(""), e.cfg.MoveWindow
	for backoff.Sleep(ctx, backoff.Within(window)) {
		if q.reason = t.due(); q.reason == "" {
			return
		}
		q.since = time.Now() // the wait was no part of the search
		if _, err := t.move(ctx, q, (*round).climb); err == nil {
			e.health.left(t.key, time.Since(t.born))
			return
		}
		window = e.cfg.MoveWindow / 2
		e.awaitChange(ctx, q.version, max(window, backoff.Delay(q.rounds, e.cfg.MinBackoff, e.cfg.MaxBackoff/2)), nil)
	}
}

// newSearch starts a search for a server other than t's.
func (t *tenure) newSearch(reason selector.Reason) *search {
	info, _ := t.Link().Info()
	return &search{client: t.client, reason: reason, from: t.key, leaving: t, avoid: info.ID, since: time.Now()}
}

// find runs one round of a planned search.
func (t *tenure) find(ctx context.Context, q *search, run func(*round, context.Context) *dial.Link) (*tenure, error) {
	q.rounds++
	r := t.session.newRound(q)
	if l := run(r, ctx); l != nil {
		return t.session.open(l, q), nil
	}
	q.version = r.view.Version
	failure := r.failure()
	if ctx.Err() != nil {
		failure.Causes = append(failure.Causes, context.Cause(ctx))
	}
	return nil, failure
}

// move finds a server and hands the client over to it.
func (t *tenure) move(ctx context.Context, q *search, run func(*round, context.Context) *dial.Link) (next *tenure, err error) {
	s, e := t.session, t.session.engine
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.Context(), cancel)()
	select {
	case s.searching <- struct{}{}:
		defer func() { <-s.searching }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if !t.isCurrent() {
		return nil, nats.ErrDisconnected
	}
	defer func() {
		if err != nil && t.Context().Err() == nil && (q.reason != selector.ReasonRebalance || q.attempts > 0) {
			e.events.emit(failover.Stayed{Server: t.server.Clone(), Reason: q.reason, Err: err})
		}
	}()

	if next, err = t.find(ctx, q, run); err != nil {
		return nil, err
	}
	moved := failover.Moved{From: t.server.Clone(), Reason: q.reason}
	if t.client.Splice != nil {
		if moved.Fallback = t.splice(ctx, next, moved); moved.Fallback == nil {
			return next, nil
		}
		// The splice has left subscriptions on that link, so it takes another.
		if _ = next.Close(); t.client.Leave == nil {
			return nil, fmt.Errorf("%w, and a seamless move failed: %w", errCannotMove, moved.Fallback)
		}
		if next, err = t.find(ctx, q, run); err != nil {
			return nil, err
		}
	}
	return next, t.leave(next, moved)
}

func (t *tenure) splice(ctx context.Context, next *tenure, moved failover.Moved) error {
	if err := t.client.Splice(ctx, t.Stream, next.Stream); err != nil {
		return err
	}
	moved.To, moved.Seamless = next.server.Clone(), true
	next.events = append(next.events, moved)
	if next.begin() == nil { // else the client is about to notice
		t.planned.Store(true)
	}
	_ = t.Close()
	return nil
}

func (t *tenure) leave(next *tenure, moved failover.Moved) error {
	t.planned.Store(true)
	moved.To = next.server.Clone()
	if s := t.session; t.client.Fleeting {
		_ = next.Close()
		rest := t.newSearch(moved.Reason)
		rest.after, rest.leaving = moved.Reason, nil
		s.mu.Lock()
		s.left = rest
		s.mu.Unlock()
		s.engine.events.emit(moved)
		return t.client.Leave(t.Stream, nil)
	}
	if err := t.client.Leave(t.Stream, next.Stream); err != nil {
		t.planned.Store(false)
		_ = next.Close()
		return err
	}
	next.events = append(next.events, moved)

	s := t.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next = next
	return nil
}

func (s *Session) takeNext() *tenure {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.next
	s.next = nil
	return next
}
