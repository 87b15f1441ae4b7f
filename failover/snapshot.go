package failover

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/selector"
)

// Snapshot is a copy of what a connection knows at one moment.
type Snapshot struct {
	// Connected says whether Current is in use.
	Connected bool `json:"connected"`
	// Current is the server in use or, if there is none, the last one.
	Current discovery.Server `json:"current,omitzero"`
	// Transport is what was negotiated with Current, while it is in use.
	Transport Transport `json:"transport"`
	// Candidates holds every known server, in the order in which a round
	// would offer them.
	Candidates []selector.Candidate `json:"candidates"`
	// Backends has one entry for each of Config.Backends.
	Backends []BackendState `json:"backends"`
	// Health has what each check of Config.Health last said of Current, by name.
	Health []HealthState `json:"health,omitempty"`
}

// HealthState is the latest result of one health check.
type HealthState struct {
	Check string
	// Err is as in [HealthChanged].
	Err error
	// Since is when the check began to pass, to fail, or to be unable to tell.
	Since time.Time
}

// Failing reports whether the check holds the server to be unfit.
func (h HealthState) Failing() bool { return h.Err != nil && !errors.Is(h.Err, health.ErrCannotTell) }

// MarshalJSON writes "check", "failing", "since" and, if there is one, "error" as text.
func (h HealthState) MarshalJSON() ([]byte, error) {
	out := struct {
		Check   string    `json:"check"`
		Failing bool      `json:"failing"`
		Since   time.Time `json:"since"`
		Err     string    `json:"error,omitempty"`
	}{Check: h.Check, Failing: h.Failing(), Since: h.Since}
	if h.Err != nil {
		out.Err = h.Err.Error()
	}
	return json.Marshal(out)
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

// MarshalJSON writes "name", "size" and "stale" and, where they apply, "updated",
// "stale_since", and "error" and "warnings" as text.
func (b BackendState) MarshalJSON() ([]byte, error) {
	out := struct {
		Name       string    `json:"name"`
		Size       int       `json:"size"`
		Updated    time.Time `json:"updated,omitzero"`
		Stale      bool      `json:"stale"`
		Err        string    `json:"error,omitempty"`
		StaleSince time.Time `json:"stale_since,omitzero"`
		Warnings   []string  `json:"warnings,omitempty"`
	}{Name: b.Name, Size: b.Size, Updated: b.Updated, Stale: b.Stale, StaleSince: b.StaleSince}
	if b.Err != nil {
		out.Err = b.Err.Error()
	}
	for _, w := range b.Warnings {
		out.Warnings = append(out.Warnings, w.Error())
	}
	return json.Marshal(out)
}
