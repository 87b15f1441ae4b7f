package roll

import (
	"time"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
)

// Kind says what an [Event] reports.
type Kind string

// The kinds of event. docs/command.md says what each means.
const (
	Planned    Kind = "planned"
	Step       Kind = "step"
	Skipped    Kind = "skipped"
	Started    Kind = "started"
	Waiting    Kind = "waiting"
	Marked     Kind = "marked"
	Cancelled  Kind = "cancelled"
	Evacuated  Kind = "evacuated"
	Staying    Kind = "staying"
	Drained    Kind = "drained"
	Restarting Kind = "restarting"
	Restarted  Kind = "restarted"
	Evened     Kind = "evened"
	Warning    Kind = "warning"
	Done       Kind = "done"
	Stopped    Kind = "stopped"
)

// Event is one step of a drain or a roll. It is also a line of --json.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    Kind      `json:"event"`
	Server  string    `json:"server,omitempty"`
	Message string    `json:"message"`

	Servers []string             `json:"servers,omitempty"`
	Clients []cluster.Connection `json:"clients,omitempty"`
	Counts  map[string]int       `json:"counts,omitempty"`
	Since   time.Time            `json:"since,omitzero"`
}
