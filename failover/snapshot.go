package failover

import (
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/selector"
)

// Snapshot is a copy of what a connection knows at one moment.
type Snapshot struct {
	// Connected says whether Current is in use.
	Connected bool
	// Current is the server in use or, if there is none, the last one.
	Current discovery.Server
	// Transport is what was negotiated with Current, while it is in use.
	Transport Transport
	// Candidates holds every known server, in the order in which a round
	// would offer them.
	Candidates []selector.Candidate
	// Backends has one entry for each of Config.Backends.
	Backends []BackendState
}

// BackendState is the state of one backend.
type BackendState struct {
	Name string
	// Size is the length of its last list.
	Size int
	// Updated is when that list came. It is zero before the first.
	Updated time.Time
	// Stale says that the backend has failed since; Err is why, and
	// StaleSince is when it first did.
	Stale      bool
	Err        error
	StaleSince time.Time
	// Warnings holds the flaws in its last list, up to 100.
	Warnings []error
}
