package engine

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/selector"
)

var errLameDuck = errors.New("the server is in lame duck mode")

// tenure is a session's time on one server, from the login to the stream's end.
type tenure struct {
	*dial.Stream
	session *Session
	client  Client
	server  discovery.Server
	key     string
	born    time.Time

	events []failover.Event // to emit when it begins
	begun  chan struct{}
	mover  *mailbox[struct{}]

	hearing sync.Mutex  // keeps INFOs in their order
	latest  *proto.Info // the stream's last with gossip, which a move reads before it begins

	lameDuck atomic.Bool
	planned  atomic.Bool // its end is a move
}

// open starts a stream on the link that a search has found.
func (s *Session) open(l *dial.Link, q *search) *tenure {
	e := s.engine
	t := &tenure{session: s, client: q.client, server: l.Server, key: l.Server.Key(), born: time.Now(), begun: make(chan struct{})}
	t.mover = newMailbox(func(struct{}) { t.leaveWhileDue() })
	t.events = []failover.Event{failover.Connected{
		Server: t.server.Clone(), Reason: cmp.Or(q.after, q.reason), Transport: l.Transport(),
		Attempts: q.attempts, Duration: t.born.Sub(q.since),
	}}

	e.mu.Lock() // keeps the End hook waiting until the stream is on record
	defer e.mu.Unlock()
	t.Stream = l.Stream(e.cfg.DeadAfter, dial.Hooks{
		Info: t.hear, Fatal: t.client.Fatal, Rewrite: t.client.Rewrite, End: t.ended,
	})
	e.tenures[t] = struct{}{}
	return t
}

// begin makes t the session's current tenure, unless it has ended.
func (t *tenure) begin() error {
	s, e := t.session, t.session.engine
	if e.ctx.Err() != nil { // Close may have missed it
		_ = t.Close()
		return net.ErrClosed
	}
	s.mu.Lock()
	if t.Context().Err() != nil {
		s.mu.Unlock()
		return context.Cause(t.Context())
	}
	first := s.server.URL == ""
	s.current, s.server, s.flaps = t, t.server, 0
	for _, event := range t.events {
		if moved, ok := event.(failover.Moved); ok {
			moved.Duration = time.Since(t.born)
			event = moved
		}
		e.events.emit(event)
	}
	s.mu.Unlock()
	t.events = nil
	close(t.begun)

	t.recall(first)
	if t.due() != "" {
		t.considerLeaving()
	}
	if e.cfg.Rebalance > 0 && t.canMove() {
		go t.rebalance()
	}
	return nil
}

// hear takes an INFO from the stream.
func (t *tenure) hear(info proto.Info) {
	t.hearing.Lock()
	defer t.hearing.Unlock()
	if len(t.Link().Gossip(info)) > 0 {
		t.latest = &info
	}
	t.heard(info, false)
}

// recall acts on what the server has said so far, at the login or since.
func (t *tenure) recall(quiet bool) {
	t.hearing.Lock()
	defer t.hearing.Unlock()
	info, authenticated := t.Link().Info()
	if t.latest != nil {
		lameDuck := authenticated && info.LameDuckMode
		info, authenticated = *t.latest, true
		info.LameDuckMode = lameDuck
	}
	if authenticated {
		t.heard(info, quiet)
	}
}

func (t *tenure) heard(info proto.Info, quiet bool) {
	e := t.session.engine
	e.heard(t.Link(), info, quiet)
	if info.LameDuckMode && !t.lameDuck.Swap(true) {
		e.health.failed(t.key, errLameDuck)
		t.considerLeaving()
	}
}

func (t *tenure) ended(cause error) {
	s, e := t.session, t.session.engine
	e.mu.Lock()
	delete(e.tenures, t)
	e.mu.Unlock()

	flaps := 0
	if cause != nil && !t.planned.Load() {
		flaps = e.health.lost(t.key, cause, time.Since(t.born))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != t {
		return
	}
	s.current, s.flaps = nil, flaps
	if e.ctx.Err() == nil && !t.planned.Load() {
		e.events.emit(failover.Disconnected{Server: t.server.Clone(), Err: cause})
	}
}

func (t *tenure) isCurrent() bool {
	t.session.mu.Lock()
	defer t.session.mu.Unlock()
	return t.session.current == t
}

// due returns the reason to leave the server, if there is one.
func (t *tenure) due() selector.Reason {
	if t.lameDuck.Load() {
		return selector.ReasonLameDuck
	}
	if e, _ := t.session.engine.catalog.View().Find(t.key); e.Draining {
		return selector.ReasonDraining
	}
	return ""
}
