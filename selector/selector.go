// Package selector chooses the server for each connection attempt.
//
// A [Selector] is asked before every attempt, the first included. The built-in
// policies do no I/O, are safe to share between connections, and compose by
// wrapping one another.
package selector

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
)

// Selector picks the server for one attempt. Users implement it.
//
// Select is called one call at a time for one connection, but concurrently
// across connections. It holds no lock of nats.go, works on copies, and runs
// under the deadline in ctx; until a call returns, that connection makes no
// other. It may do I/O, and may return a server that is in no list, with its
// own Settings.
//
// The round ends, once its attempts in flight are over, if Select returns an
// error other than [ErrExhausted] or a server that the round has tried, or after
// 16 servers that are in no list.
//
// So that a round over thousands of dead servers stays cheap, one that has had
// 500 failures offers your own selector the rest 100 at a time, best priority
// first, and its calls share one copy of Attempt.Failed. After [ErrExhausted] it
// is offered the next 100.
//
// [Prefer], [PreferZone], [Nearest] and [Filter] never call next without candidates. So a
// selector that finds servers by itself must be the outermost.
//
// On [ReasonRebalance], give the same answer while nothing has changed, or the
// connection keeps moving. Return Attempt.Current, or draw from Attempt.Seed.
type Selector interface {
	Select(ctx context.Context, a Attempt) (discovery.Server, error)
}

// Func adapts a function to [Selector].
type Func func(ctx context.Context, a Attempt) (discovery.Server, error)

// Select calls f.
func (f Func) Select(ctx context.Context, a Attempt) (discovery.Server, error) { return f(ctx, a) }

// ErrExhausted is a selector's way to say "none of these". If candidates were
// being held back, they are offered next; otherwise the connection escalates.
var ErrExhausted = errors.New("no candidate is left")

// Reason says why a server is needed.
type Reason string

// The reasons for an attempt.
const (
	// ReasonFirstConnect means that the connection has never been up.
	ReasonFirstConnect Reason = "first_connect"
	// ReasonLost means that the connection to the last server ended.
	ReasonLost Reason = "lost"
	// ReasonLameDuck means that the current server is shutting down.
	ReasonLameDuck Reason = "lame_duck"
	// ReasonDraining means that a registry has marked the current server as draining.
	ReasonDraining Reason = "draining"
	// ReasonRequested means that the program has asked to move.
	ReasonRequested Reason = "requested"
	// ReasonRenewal means that the JWT in use is about to expire, and there is a
	// later one. The current server is a candidate like any other.
	ReasonRenewal Reason = "renewal"
	// ReasonUnhealthy means that the current server fails a check of Config.Health.
	ReasonUnhealthy Reason = "unhealthy"
	// ReasonRebalance asks whether to move. The current server is a candidate, and
	// picking it means staying.
	ReasonRebalance Reason = "rebalance"
)

// Attempt is what a selector knows when it picks.
type Attempt struct {
	// Number counts attempts since the connection was last up, from 1.
	Number int
	// Candidates are the servers on offer that this round has not tried, in
	// the order of the backends and of their lists. It may be empty. Some are
	// held back until the others have been tried: servers that failed lately,
	// fallback gossip, the server that has just dropped the client, an old answer
	// of the Refresher, and the last servers of a list that has turned empty. A
	// very long round offers a part of them at a time; see [Selector].
	Candidates []Candidate
	// Reason says why a server is needed.
	Reason Reason
	// Current is the server in use or, if there is none, the last one. Its URL
	// is empty before the first connect.
	Current discovery.Server
	// Failed holds the attempts that have failed in this round.
	Failed []discovery.Failure
	// Pending holds the servers whose attempts are still in flight.
	Pending []discovery.Server
	// Seed is a random number that stays the same for the connection's life, or
	// 0 if the connection does not rebalance. A selector that draws from it
	// gives the same answer each time, and so causes no needless move.
	Seed uint64
}

// Tried reports whether this round has tried s, or is trying it now. A server
// that the connection is leaving counts as tried.
func (a Attempt) Tried(s discovery.Server) bool {
	key, query := s.Key(), address.Query(s.URL)
	same := func(other discovery.Server) bool {
		otherQuery := address.Query(other.URL)
		return other.Key() == key && (query == otherQuery || query == "" || otherQuery == "")
	}
	leaving := slices.Contains([]Reason{ReasonLameDuck, ReasonDraining, ReasonRequested, ReasonUnhealthy}, a.Reason)
	return leaving && same(a.Current) || slices.ContainsFunc(a.Pending, same) ||
		slices.ContainsFunc(a.Failed, func(f discovery.Failure) bool { return same(f.Server) })
}

// Candidate is a server with what this connection knows of its health.
type Candidate struct {
	discovery.Server
	// Failures counts failed attempts and lost connections since the server
	// last accepted a login.
	Failures int
	// LastErr is the latest of those failures, or nil.
	LastErr error
	// RTT is the measured round trip, or 0 if it is not known. It is measured
	// only with Config.ProbeEvery.
	RTT time.Duration
}

// MarshalJSON writes the server under "server", beside "failures",
// "last_error" and "rtt", which is text such as "1.5ms".
func (c Candidate) MarshalJSON() ([]byte, error) {
	out := struct {
		Server   discovery.Server `json:"server"`
		Failures int              `json:"failures,omitempty"`
		LastErr  string           `json:"last_error,omitempty"`
		RTT      string           `json:"rtt,omitempty"`
	}{Server: c.Server, Failures: c.Failures}
	if c.LastErr != nil {
		out.LastErr = c.LastErr.Error()
	}
	if c.RTT > 0 {
		out.RTT = c.RTT.String()
	}
	return json.Marshal(out)
}
