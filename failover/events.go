package failover

import (
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/selector"
)

// Event is something that happened to a connection. Switch on its type, which
// is one of this package's structs and not a pointer. Expect types that you do
// not know: later versions add some.
//
//   - [Attempted]: an attempt has ended.
//   - [Connected], [Disconnected]: a server has come into use, or was lost.
//   - [Moved], [Stayed]: a planned move was made, or could not be.
//   - [HealthChanged]: a check has begun to fail, or passes again.
//   - [ListChanged], [ListWarning]: a list has changed, or has a flaw.
//   - [BackendStale], [BackendRecovered]: a backend has failed, or works again.
//   - [Escalated]: a round has found no server.
//   - [Dropped]: the receiver has fallen behind, and missed events.
type Event interface {
	// String describes the event in one line.
	String() string

	describe() record
}

// Attempted reports the end of one attempt.
type Attempted struct {
	// Number counts attempts since the connection was last up, from 1.
	Number int
	Server discovery.Server
	// Stage is how far the attempt got.
	Stage Stage
	// Err is the cause of the failure, or nil if the server accepted the login.
	Err      error
	Duration time.Duration
	// Client names the local side of a relay that the event is about.
	Client string
}

// Connected reports that a server is now in use.
type Connected struct {
	Server discovery.Server
	Reason selector.Reason
	// Transport is what was negotiated with it.
	Transport Transport
	// Attempts and Duration say what it took to find the server.
	Attempts int
	Duration time.Duration
	// Client names the local side of a relay that the event is about.
	Client string
}

// Disconnected reports the end of the connection to a server, other than by
// Close or a planned move.
type Disconnected struct {
	Server discovery.Server
	// Err is the cause, or nil if the client hung up.
	Err error
	// Client names the local side of a relay that the event is about.
	Client string
}

// Moved reports a planned move. It follows the [Connected] event for To.
//
// A relay's local side that has to reconnect, such as a leaf node, has moved when
// it is back.
type Moved struct {
	From, To discovery.Server
	Reason   selector.Reason
	// Seamless says that Config.Seamless has kept the move from the application.
	Seamless bool
	// Fallback says why the move was not a clean overlap, so that the application
	// may have noticed it. It includes that of an earlier try, which [Stayed] has
	// reported. It is nil if Config.NoOverlap is the only reason. The causes are:
	//
	//   - The move was a hand-over that nobody had asked for.
	//   - Identical messages came too quickly to be counted.
	//   - One server was too far behind the other, so messages can be lost or repeated.
	//   - No probe arrived, as between clusters without a gateway. The move went
	//     ahead after 1.5s.
	//   - The user may not send or receive probes, so the move overlapped without
	//     them. The error handler is not told.
	//   - A queue member went to another cluster, so a job on its way can be lost.
	//   - The new server refused a subscription. The others have moved, and the client
	//     gets the server's error afterwards.
	//   - The new server has a smaller max_payload. Larger messages that were
	//     already accepted went to the old server.
	//   - The account was at its max_connections, so the client had to reconnect. The
	//     error wraps nats.ErrMaxAccountConnectionsExceeded.
	Fallback error
	// HandedOver says that Config.NoOverlap made the move a hand-over, which can lose
	// the deliveries of about a round trip. Any other hand-over has a Fallback.
	HandedOver bool
	// Duration is the time from the new server's login to its use. It is 0 for a
	// local side that has reconnected.
	Duration time.Duration
	// Client names the local side of a relay that the event is about.
	Client string
}

// Stayed reports that a planned move has found nowhere to go, or has failed.
// An automatic move is tried again.
type Stayed struct {
	Server discovery.Server
	Reason selector.Reason
	Err    error
	// Fallback says why the failed move may have lost or repeated messages. It is
	// nil if it cannot have.
	Fallback error
	// Client names the local side of a relay that the event is about.
	Client string
}

// HealthChanged reports that the server in use has begun to fail a check of
// Config.Health, that the check cannot tell, or that it passes again.
type HealthChanged struct {
	Server discovery.Server
	// Check is the check's name.
	Check string
	// Err is nil if the server passes. It wraps health.ErrCannotTell if it says nothing
	// against the server.
	Err error
	// Client names the local side of a relay that the event is about.
	Client string
}

// ListChanged reports a source's first list, or one that differs from its
// last. The source is a backend, the refresher or gossip.
type ListChanged struct {
	Source                  string
	Added, Changed, Removed []discovery.Server
	// Size is the length of the new list.
	Size int
}

// ListWarning reports a new flaw in a source's list, such as a
// [discovery.RecordError]. The rest of the list stands.
type ListWarning struct {
	Source string
	Err    error
}

// BackendStale reports that a backend can no longer vouch for its list. The
// list stays in use while the backend is retried.
type BackendStale struct {
	Source string
	Err    error
}

// BackendRecovered reports that a stale backend has delivered a list.
type BackendRecovered struct {
	Source   string
	StaleFor time.Duration
}

// Step is what the engine does after a round has failed.
type Step string

// The steps, in order.
const (
	StepBackends  Step = "ask_backends"
	StepRefresher Step = "ask_refresher"
	StepBackoff   Step = "back_off"
	StepGiveUp    Step = "give_up"
)

// Escalated reports the step taken because a round found no server.
type Escalated struct {
	// Round counts rounds since the connection was last up, from 1.
	Round int
	Step  Step
	// Delay is the pause, for [StepBackoff].
	Delay time.Duration
	// Err is a [*ConnectError] with the round's failures so far.
	Err error
	// Client names the local side of a relay that the event is about.
	Client string
}

// Dropped reports events that were lost because their receiver fell behind.
type Dropped struct {
	Count int
}
