// Package failover is the vocabulary of the engine that keeps a connection
// up: its [Config], the [Event] values and the [Snapshot] by which it explains
// itself, and its errors.
//
// The engine works in rounds. It asks the selector for one server after
// another, racing those that are slow to answer. When a round ends without
// success it asks all backends again, then the Refresher, and then backs off.
package failover

import (
	"log/slog"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/selector"
)

// Config says where servers come from and how to reach them. The zero value
// of every field is its default. It needs at least one of Backends, Selector
// and Refresher. A relay refuses GiveUpAfter, and a leaf node also Seamless,
// Rebalance and Health.
type Config struct {
	// Backends list the servers. Where two list the same server, the earlier
	// one's record wins.
	Backends []discovery.Backend
	// Selector picks the server for each attempt. The default is
	// [selector.Default].
	Selector selector.Selector
	// Refresher is asked when every candidate has failed.
	Refresher discovery.Refresher
	// Gossip says what to make of the servers that a cluster announces.
	Gossip infogossip.Policy

	// Defaults are the settings for servers that name no profile.
	Defaults discovery.Settings
	// Profiles are settings by name. A server that names an unknown profile
	// fails its attempt.
	Profiles map[string]discovery.Settings
	// Allow, if set, is checked before every dial, whatever the server's
	// source. It may be called concurrently, and fails the attempt if it takes
	// longer than Timeout.
	Allow func(discovery.Server) bool
	// AllowNoTLS lets a connection whose first servers all asked for TLS use one
	// without, if a backend lists it as nats:// or ws:// later. By default such a
	// server must offer TLS too, or is passed over.
	AllowNoTLS bool

	// Timeout bounds each stage of an attempt. The default is 2s.
	Timeout time.Duration
	// AskTimeout bounds each call of the Selector and of the Refresher, and
	// the first connect's wait for a backend. The default is 5s.
	AskTimeout time.Duration
	// Stagger is how long attempts may go unanswered before the race grows
	// threefold. After that it grows faster if the servers are near. One that has
	// greeted is given five times as long for the login. The default is 100ms.
	Stagger time.Duration
	// MaxParallel caps the attempts in flight; 1 turns racing off. The
	// default is 16.
	MaxParallel int
	// Cooldown is how long a failed server is offered only after the others.
	// The default is 10s.
	Cooldown time.Duration
	// MinBackoff and MaxBackoff bound the pause between rounds, which doubles
	// from the one to the other and is shortened by up to half at random. The
	// defaults are 100ms, and 2s or MinBackoff if that is longer.
	MinBackoff, MaxBackoff time.Duration
	// FailoverWindow is the time over which a fleet's reconnects after a loss are
	// spread, and with them its questions to the registry. The default is to
	// reconnect at once.
	FailoverWindow time.Duration
	// GiveUpAfter closes a connection that has been down for this long. The
	// default is never to give up.
	GiveUpAfter time.Duration
	// DeadAfter is how long a server may leave a PING unanswered before its link
	// counts as dead, so a shorter pause costs nothing. An idle link is pinged
	// after half of that time. The default is 10s.
	DeadAfter time.Duration

	// Health holds checks that are asked of the server in use, and of a server
	// before a move to it. One that fails is left for one that passes. Each needs
	// a name of its own. The default is [health.Majority], and only while there is
	// a reason: the connection uses JetStream, a request has gone unanswered, or a
	// peer has left the gossip or the lists.
	Health []health.Check
	// NoHealth turns the default check off.
	NoHealth bool
	// HealthEvery is how often the server in use is checked. The default is 2s.
	HealthEvery time.Duration

	// NoAutoMove keeps the connection on a server that is in lame duck mode or
	// marked as draining or fails a check, and on a JWT that has been renewed, until that server
	// hangs up.
	NoAutoMove bool
	// MoveWindow is the time over which a fleet's automatic moves, and their
	// retries, are spread. The default is 2s. A second lame duck notice from one
	// server ends the wait.
	MoveWindow time.Duration
	// NoOverlap makes a planned move hand its subscriptions over, which loses
	// the deliveries of about a round trip, and send no probes. By default they
	// are on both servers until the two agree.
	NoOverlap bool
	// Seamless keeps planned moves from nats.go's disconnect and reconnect
	// handlers, unless a move falls back. It does not change how a move is made.
	Seamless bool
	// Rebalance is how often, give or take a quarter, to ask the selector
	// whether to move. The default is never. Servers that only gossip knows take part
	// only in the mode infogossip.Equal, or if none is listed. Rebalancing stops in an
	// account at its max_connections, until another move has found room.
	Rebalance time.Duration
	// HoldDown is how long a server must hold an idle connection before
	// rebalancing moves to it. It doubles, up to 16 times over, for a server
	// that keeps failing. The default is Rebalance. For a leaf node it is how long
	// a hub of a better priority must answer before the node returns, by default 10s.
	HoldDown time.Duration
	// ProbeEvery is how often to measure the round trip to up to 16 servers,
	// for [selector.Nearest]. The first connect waits for the first round trip,
	// and up to Stagger for others. The default is never.
	ProbeEvery time.Duration

	// OnEvent, if set, receives events in order, one at a time, on a goroutine
	// of its own. If it falls 1,024 events behind, further ones are counted in
	// a [Dropped] event.
	OnEvent func(Event)
	// Logger, if set, gets a record for each event. The default is silence.
	Logger *slog.Logger
}
