package engine

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/switchover"
	"github.com/natscout/natscout/selector"
)

// Client is the side that a session connects on behalf of.
type Client struct {
	Connect proto.Client
	// Name, if set, tells the client from the engine's others in events.
	Name func() string
	// Login, if set, logs in on a link in place of Connect. Racing attempts
	// call it concurrently.
	Login func(context.Context, *dial.Link) *failover.AttemptError
	// Foreign, if set, reports whether a failure is the client's own, and so
	// says nothing about the server.
	Foreign func(*failover.AttemptError) bool

	// Stream, if set, describes the client to a new stream on a link. The session sets
	// DeadAfter, NoOverlap, Leaf and the callbacks whose names begin with On.
	Stream func(*dial.Link) switchover.Options

	// NoMove keeps the client on its server for as long as that lasts.
	NoMove bool
	// OnMoved, if set, is called when the client's stream is on another server.
	OnMoved func(failover.Moved)
	// MustReconnect, if set, reports whether the client's stream cannot be put on
	// another server. A move then calls SendAway, which ends the stream in good
	// order and sees that the client's next session gets the Departure. Such a
	// client does not rebalance. SendAway, if set, is also called for a client whose account
	// has no connection to spare.
	MustReconnect func() bool
	SendAway      func(*Departure)

	quiet bool // its attempts make no events
}

func (c Client) name() string {
	if c.Name == nil {
		return ""
	}
	return c.Name()
}

func (c Client) mustReconnect() bool { return c.MustReconnect != nil && c.MustReconnect() }

// Session is one client's connection.
type Session struct {
	engine    *Engine
	seed      uint64
	selecting guard.Gate
	hurry     chan struct{}
	limit     accountLimit

	outage *search // since the connection was last up, or nil; owned by Connect

	// These serve the default check.
	usesJetStream atomic.Bool
	leftCutOff    atomic.Pointer[string] // the ID of the server that the check has left, until it recovers

	reading sync.Mutex // keeps INFOs in their order

	// mu guards the fields below. It is taken under the locks of the stream and the catalog,
	// so neither is called under it.
	mu        sync.Mutex
	client    Client
	active    *activeLink       // or nil
	stream    *switchover.Conn  // the latest
	server    *discovery.Server // the latest, or nil
	flaps     int               // of that server, when it was lost
	health    healthStates
	departure *Departure // the move that the next link finishes, or nil

	agenda    agenda
	timer     *time.Timer   // for the agenda's next reason, or nil
	loopEnded chan struct{} // nil unless the loop is running
}

// Session starts a logical connection for client.
func (e *Engine) Session(client Client) *Session {
	return &Session{engine: e, client: client, seed: rand.Uint64() | 1, hurry: make(chan struct{}, 1)}
}

// Try runs one round for client, without events, and reports whether a server has
// accepted it.
func (e *Engine) Try(ctx context.Context, client Client) error {
	client.quiet = true
	r := e.Session(client).newRound(&search{client: client, reason: selector.ReasonFirstConnect, rounds: 1})
	l := r.runAndEscalate(ctx)
	if l == nil {
		return r.failure()
	}
	_ = l.Close()
	return nil
}

// Serve puts another client in the place of one that has gone. The session
// keeps its history, and so its backoff.
func (s *Session) Serve(client Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.client = client
}

// Finish tells the session that its client was sent away by another session, so
// that its next link ends that move. Before Connect, it also keeps the first round
// off the server that was left.
func (s *Session) Finish(d *Departure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.departure, s.server = d, new(d.moved.From)
	s.limit.note(d.moved.Fallback)
}

// lastActive returns the link whose end has not been recorded yet, or nil.
func (s *Session) lastActive() *activeLink {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.active
}

// activeLink returns the link in use, or nil.
func (s *Session) activeLink() *activeLink {
	if a := s.lastActive(); a != nil && a.stream.Context().Err() == nil {
		return a
	}
	return nil
}

// Stream returns the stream in use, or nil.
func (s *Session) Stream() *switchover.Conn {
	if a := s.activeLink(); a != nil {
		return a.stream
	}
	return nil
}

// Server returns the server in use, or the last.
func (s *Session) Server() discovery.Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server == nil {
		return discovery.Server{}
	}
	return s.server.Clone()
}

// HasLeft reports whether the session is on another server than that of l.
func (s *Session) HasLeft(l *dial.Link) bool {
	a := s.activeLink()
	return a != nil && !sameServer(a.link, l)
}

// Hurry cuts the current backoff short.
func (s *Session) Hurry() {
	select {
	case s.hurry <- struct{}{}:
	default:
	}
}

// resume returns the search of the current outage, or starts one. That of a departure replaces
// one that began before the departure was known.
func (s *Session) resume() *search {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outage == nil || s.departure != nil && s.outage != s.departure.rest {
		switch {
		case s.departure != nil:
			s.outage = s.departure.rest
		case s.server == nil:
			s.outage = &search{reason: selector.ReasonFirstConnect}
		default:
			s.outage = &search{reason: selector.ReasonLost, dropped: s.engine.keys.Of(*s.server)}
		}
		s.outage.since = time.Now()
		select {
		case <-s.hurry: // it was meant for an earlier outage
		default:
		}
	}
	s.outage.client = s.client
	return s.outage
}

// Snapshot is [Engine.Snapshot] with the session's own server.
func (s *Session) Snapshot() failover.Snapshot {
	snapshot := s.engine.Snapshot()
	snapshot.Current = s.Server()
	if a := s.activeLink(); a != nil {
		snapshot.Connected, snapshot.Current, snapshot.Transport = true, a.link.Server.Clone(), a.link.Transport()
		snapshot.Health = a.watch.result()
		for _, check := range s.engine.cfg().Health {
			if state := s.healthOf(check.Name); state.Check != "" {
				snapshot.Health = append(snapshot.Health, state.HealthState)
			}
		}
	}
	return snapshot
}
