package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/switchover"
	"github.com/natscout/natscout/selector"
)

var errLameDuck = errors.New("the server is in lame duck mode")

// activeLink is a session's time on one server. It ends with a move, or with the
// stream.
type activeLink struct {
	session *Session
	client  Client
	stream  *switchover.Conn
	link    *dial.Link
	since   time.Time

	ctx         context.Context
	cancel      context.CancelCauseFunc
	ending      sync.Once
	rebalancing sync.Once
	checking    sync.Once
	watch       *cutOffWatch

	lameDuck bool        // Session.reading guards it.
	fallback error       // of the latest switch that had one; the loop owns it
	sentAway atomic.Bool // the end of its stream is a planned move
}

// activate makes l, which a search has found, the session's link. moved is the
// move that has led to it, or nil.
func (s *Session) activate(stream *switchover.Conn, l *dial.Link, q *search, moved *failover.Moved) {
	e := s.engine
	a := &activeLink{session: s, client: q.client, stream: stream, link: l, since: time.Now()}
	a.ctx, a.cancel = context.WithCancelCause(context.Background())
	a.watch = newCutOffWatch(a)
	e.mu.Lock()
	e.active = append(e.active, a)
	e.mu.Unlock()

	s.mu.Lock()
	first := s.server == nil
	s.stream, s.server, s.flaps = stream, &l.Server, 0
	s.setActive(a)
	maps.DeleteFunc(s.health, func(_ string, state healthState) bool { return state.Err == nil || state.Failing() })
	if e.events.wanted() {
		e.events.emit(failover.Connected{
			Client: q.client.name(), Server: l.Server.Clone(), Reason: cmp.Or(q.after, q.reason), Transport: l.Transport(),
			Attempts: q.attempts, Duration: q.found.Sub(q.since),
		})
	}
	if moved != nil {
		moved.Client, moved.To = q.client.name(), l.Server.Clone()
		e.events.emit(*moved)
	}
	s.mu.Unlock()

	if e.ctx.Err() != nil || stream.Err() != nil { // Close or OnEnd may have missed it.
		_ = stream.Close()
		a.end()
		return
	}
	a.follow(first)
	if !l.LoginExpiry().IsZero() && !q.client.NoMove {
		a.planRenewal()
	}
}

// setActive replaces the link, and so ends the reasons to leave the last. The caller holds s.mu.
func (s *Session) setActive(a *activeLink) {
	s.active = a
	s.agenda.withdrawAll()
	s.wake()
}

func (a *activeLink) key() string { return a.session.engine.keys.Of(a.link.Server) }

// follow acts on the server's INFO and on the engine's setup, when either is new
// to the link.
func (a *activeLink) follow(quiet bool) {
	cfg := a.session.engine.cfg()
	a.checkDraining()
	a.session.readInfo(quiet)
	if cfg.Rebalance > 0 && a.mayMoveFor(selector.ReasonRebalance) {
		a.rebalancing.Do(func() { go a.watchBalance() })
	}
	if a.session.engine.opts.Leaf {
		a.rebalancing.Do(func() { go a.watchPriority() })
	}
	if len(cfg.Health) > 0 {
		a.checking.Do(func() { go a.watchHealth() })
	}
	if a.session.usesJetStream.Load() {
		a.watch.wake()
	}
}

// readInfo acts on what the server in use has last said of itself and its peers. quiet
// says that its peers are no news.
func (s *Session) readInfo(quiet bool) {
	s.reading.Lock()
	defer s.reading.Unlock()
	a := s.activeLink()
	if a == nil {
		return
	}
	info, authenticated := a.link.Info()
	if !authenticated {
		return
	}
	s.engine.takeGossip(a.link, info, quiet)
	a.watch.onInfo(info)
	// This counts against no server. A healthy one sends it to a single client at an operator's
	// request, and one that is stopping has closed its port, which the next attempt finds at once.
	a.lameDuck = a.lameDuck || info.LameDuckMode
	if a.lameDuck {
		a.raise(selector.ReasonLameDuck, time.Now())
	}
	// A server sends one notice by itself. So a second means that a drain has given way to the
	// real lame duck mode, or that whoever sends them sets the pace.
	if info.NoticeRepeated {
		a.amend(func(g *agenda) { g.skipWindow(time.Now()) })
	}
}

// end records that the stream has ended or moved on. It returns once that is done.
func (a *activeLink) end() {
	a.ending.Do(func() {
		s, e := a.session, a.session.engine
		e.mu.Lock()
		e.active = slices.DeleteFunc(e.active, func(other *activeLink) bool { return other == a })
		e.mu.Unlock()
		cause := a.stream.Err()
		defer a.cancel(cause)
		if a.stream.Link() != a.link {
			return // The move activates the next link.
		}

		if errors.Is(cause, switchover.ErrClosed) {
			cause = nil
		}
		flaps := 0
		if cause != nil && !a.sentAway.Load() {
			// An -ERR that nats.go has no name for objects to what a client has sent. A
			// hub's is about that hub, such as the version that it demands.
			said, ok := errors.AsType[proto.ServerError](cause)
			blame := !ok || said.Unwrap() != nil || e.opts.Leaf
			flaps = e.stats.lost(a.key(), cause, blame, time.Since(a.since))
			e.mu.Lock()
			e.lostAt = time.Now()
			e.mu.Unlock()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.flaps = flaps
		s.setActive(nil)
		if e.ctx.Err() == nil && !a.sentAway.Load() {
			e.events.emit(failover.Disconnected{Client: a.client.name(), Server: a.link.Server.Clone(), Err: cause})
		}
	})
}
