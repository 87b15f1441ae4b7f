package engine

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/link"
	"github.com/natscout/natscout/internal/wire"
	"github.com/natscout/natscout/selector"
)

// Client is the side that a session connects on behalf of.
type Client struct {
	Connect wire.Client
	// Login, if set, logs in on a link in place of Connect. Racing attempts
	// call it concurrently.
	Login func(context.Context, *link.Link) *failover.AttemptError
	// Foreign, if set, reports whether a failure is the client's own, and so
	// says nothing about the server.
	Foreign func(*failover.AttemptError) bool

	// Fatal and Rewrite are the stream's [link.Hooks].
	Fatal   func(wire.ServerError) bool
	Rewrite func(op wire.Op, arg []byte) []byte
}

// Session is one logical connection. Its searches run one at a time.
type Session struct {
	engine    *Engine
	client    Client
	selecting guard.Gate
	hurry     chan struct{}

	outage outage // owned by the running search

	mu     sync.Mutex
	stream *link.Stream     // in use, or nil
	server discovery.Server // of that stream, or of the last
	flaps  int              // of that server, when it was lost
}

// outage counts what has been tried since the connection was last up.
type outage struct {
	since    time.Time
	attempts int
	rounds   int
	version  uint64 // of the lists that the last round saw
	failure  *failover.ConnectError
	retryAt  time.Time // the end of the backoff after that round, once known
}

// Session starts a logical connection for client.
func (e *Engine) Session(client Client) *Session {
	return &Session{engine: e, client: client, selecting: guard.NewGate(), hurry: make(chan struct{}, 1)}
}

// Serve puts another client in the place of one that has gone. The session
// keeps its history, and so its backoff. No search may be running.
func (s *Session) Serve(client Client) { s.client = client }

// Current returns the stream in use, or nil, and its server or the last.
func (s *Session) Current() (*link.Stream, discovery.Server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stream, s.server.Clone()
}

// Hurry cuts the current backoff short.
func (s *Session) Hurry() {
	select {
	case s.hurry <- struct{}{}:
	default:
	}
}

func (s *Session) reason() selector.Reason {
	if _, last := s.Current(); last.URL == "" {
		return selector.FirstConnect
	}
	return selector.Lost
}

// adopt makes l the session's stream.
func (s *Session) adopt(l *link.Link) (*link.Stream, error) {
	e, server, reason, born := s.engine, l.Server, s.reason(), time.Now()
	e.events.emit(failover.Connected{
		Server: server.Clone(), Reason: reason, Transport: l.Transport(),
		Attempts: s.outage.attempts, Duration: born.Sub(s.outage.since),
	})
	s.outage = outage{}
	select {
	case <-s.hurry: // it was meant for this outage, not for the next
	default:
	}
	if info, authenticated := l.Info(); authenticated {
		e.heard(l, info, reason == selector.FirstConnect)
	}

	e.mu.Lock() // keeps the End hook waiting until the stream is on record
	var stream *link.Stream
	stream = l.Stream(e.cfg.DeadAfter, link.Hooks{
		Info:    func(info wire.Info) { e.heard(l, info, false) },
		Fatal:   s.client.Fatal,
		Rewrite: s.client.Rewrite,
		End: func(cause error) {
			e.mu.Lock()
			delete(e.streams, stream)
			e.mu.Unlock()
			s.ended(server, cause, time.Since(born))
		},
	})
	e.streams[stream] = server.Key()
	s.mu.Lock()
	s.stream, s.server = stream, server
	s.mu.Unlock()
	e.mu.Unlock()

	if e.ctx.Err() != nil { // Close may have missed it
		_ = stream.Close()
		return nil, net.ErrClosed
	}
	return stream, nil
}

func (s *Session) ended(server discovery.Server, cause error, lived time.Duration) {
	e, flaps := s.engine, 0
	if cause != nil {
		flaps = e.health.lost(server.Key(), cause, lived)
	}
	if e.ctx.Err() == nil {
		e.events.emit(failover.Disconnected{Server: server.Clone(), Err: cause})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream, s.flaps = nil, flaps
}

// Connected reports whether the session has a stream.
func (s *Session) Connected() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stream != nil
}

// Snapshot is [Engine.Snapshot] with the session's own server.
func (s *Session) Snapshot() failover.Snapshot {
	snapshot := s.engine.Snapshot()
	stream, server := s.Current()
	if snapshot.Current = server; stream != nil {
		snapshot.Connected, snapshot.Transport = true, stream.Link().Transport()
	}
	return snapshot
}
