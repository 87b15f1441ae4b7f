package engine

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/selector"
)

// Client is the side that a session connects on behalf of.
type Client struct {
	Connect proto.Client
	// Login, if set, logs in on a link in place of Connect. Racing attempts
	// call it concurrently.
	Login func(context.Context, *dial.Link) *failover.AttemptError
	// Foreign, if set, reports whether a failure is the client's own, and so
	// says nothing about the server.
	Foreign func(*failover.AttemptError) bool

	// Fatal and Rewrite are the stream's [dial.Hooks].
	Fatal   func(proto.ServerError) bool
	Rewrite func(op proto.Op, arg []byte) []byte

	// Leave, if set, makes an ordinary move: it ends the stream from in good
	// order, so that the client connects again. It is then given to.
	Leave func(from, to *dial.Stream) error
	// Fleeting says that the client connects again as another session, so that
	// to is of no use to it. Such a client cannot rebalance.
	Fleeting bool
	// Splice, if set, makes a seamless move: it puts the client on to without
	// its noticing. After an error the client is still on from.
	Splice func(ctx context.Context, from, to *dial.Stream) error
}

// Session is one logical connection.
type Session struct {
	engine    *Engine
	seed      uint64
	selecting guard.Gate
	searching guard.Gate // held by Connect, or by a move
	hurry     chan struct{}

	outage *search // since the connection was last up, or nil; owned by Connect

	mu      sync.Mutex
	client  Client
	current *tenure          // or nil
	next    *tenure          // waits for Connect, after an ordinary move
	server  discovery.Server // of the current tenure, or of the last
	flaps   int              // of that server, when it was lost
	left    *search          // finishes the move of a fleeting client that was sent away from it
}

// search counts what has been tried to find one server.
type search struct {
	client  Client
	reason  selector.Reason
	after   selector.Reason // of the move that began the outage, if one did
	leaving *tenure         // for a planned move
	from    string          // the key of the server that is being left
	avoid   string          // and its ID
	failed  func(error)

	since    time.Time
	attempts int
	rounds   int
	version  uint64 // of the lists that the last round saw
	failure  *failover.ConnectError
	retryAt  time.Time // the end of the backoff after that round, once known
}

// Session starts a logical connection for client.
func (e *Engine) Session(client Client) *Session {
	s := &Session{engine: e, client: client, selecting: guard.NewGate(), searching: guard.NewGate(), hurry: make(chan struct{}, 1)}
	if e.cfg.Rebalance > 0 {
		s.seed = rand.Uint64() | 1
	}
	return s
}

// Serve puts another client in the place of one that has gone. The session
// keeps its history, and so its backoff.
func (s *Session) Serve(client Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.client = client
}

// Heir returns a session that finishes a fleeting client's move, while this one
// still carries the client's last messages to the old server.
func (s *Session) Heir() *Session {
	heir := s.engine.Session(Client{})
	s.mu.Lock()
	defer s.mu.Unlock()
	heir.server, heir.left, s.left = s.server, s.left, nil
	return heir
}

// Current returns the stream in use, or nil, and its server or the last.
func (s *Session) Current() (*dial.Stream, discovery.Server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return nil, s.server.Clone()
	}
	return s.current.Stream, s.server.Clone()
}

// Hurry cuts the current backoff short.
func (s *Session) Hurry() {
	select {
	case s.hurry <- struct{}{}:
	default:
	}
}

// resume returns the search of the current outage, or starts one.
func (s *Session) resume() *search {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outage == nil {
		s.outage, s.left = cmp.Or(s.left, &search{reason: selector.ReasonLost}), nil
		if s.outage.since = time.Now(); s.server.URL == "" {
			s.outage.reason = selector.ReasonFirstConnect
		}
		select {
		case <-s.hurry: // it was meant for an earlier outage
		default:
		}
	}
	s.outage.client = s.client
	return s.outage
}

// Connected reports whether the session has a stream.
func (s *Session) Connected() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current != nil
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
