package discovery

import (
	"context"
	"errors"
	"time"
)

// Registration describes the record that a backend's Register function keeps
// alive for one server. Only Server is required.
type Registration struct {
	// Server is what to list. It is refused if it has credentials or Settings.
	Server Server
	// ID names the record in the registry. The default is made from the
	// server's Key. It may have no space and none of / ? # %.
	ID string
	// TTL is how long the record outlives a process that dies. It is renewed,
	// and restored if it has gone, three times as often. The default is 10s,
	// and the least 1s.
	TTL time.Duration

	// Check, if set, ties the record to the server's health. The server is
	// listed while Check returns nil, listed as draining while it returns
	// [ErrDraining], and withdrawn on any other error or after a third of TTL
	// without an answer.
	Check func(ctx context.Context) error
	// CheckEvery is the pause between checks. The default is 1s.
	CheckEvery time.Duration
	// Drain, once closed, marks the server as draining.
	Drain <-chan struct{}

	// OnChange, if set, is told of each change of state, with the error that
	// caused it. Renewal waits for it, so it must not block.
	OnChange func(RegistrationState, error)
}

// ErrDraining is what [Registration.Check] returns for a server that works but
// is about to go away.
var ErrDraining = errors.New("server is draining")

// RegistrationState is what a registry holds for a server.
type RegistrationState string

// The states of a registration.
const (
	StateListed    RegistrationState = "listed"
	StateDraining  RegistrationState = "draining"
	StateWithdrawn RegistrationState = "withdrawn" // the check fails, or Register has ended
	StateUnknown   RegistrationState = "unknown"   // the registry fails; Register keeps trying
)
