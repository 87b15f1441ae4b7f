package failover

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/text"
)

var (
	// ErrNotAllowed fails an attempt on a server that Config.Allow refused.
	ErrNotAllowed = errors.New("refused by Config.Allow")
	// ErrUnknownProfile fails an attempt on a server that names a profile
	// which Config.Profiles lacks.
	ErrUnknownProfile = errors.New("unknown profile")
	// ErrAbandoned ends an attempt that was no longer needed, most often
	// because another won the race. It does not count against the server.
	ErrAbandoned = errors.New("attempt abandoned")
	// ErrMoved is what nats.go's disconnect handler gets for a planned move.
	ErrMoved = errors.New("moving to another server")
)

// Stage is a step of an attempt.
type Stage string

// The stages of an attempt. TLS comes before or after INFO, if at all, and
// ahead of an upgrade.
const (
	StageSettings Stage = "settings" // Allow, the profile, and loading certificates and headers
	StageDNS      Stage = "dns"
	StageTCP      Stage = "tcp"
	StageProxy    Stage = "proxy" // reaching an HTTP proxy and its tunnel, in place of DNS and TCP
	StageTLS      Stage = "tls"
	StageUpgrade  Stage = "upgrade" // from HTTP to WebSocket
	StageInfo     Stage = "info"
	StageLogin    Stage = "login"
	StageHealth   Stage = "health" // the checks of Config.Health, before a move
)

// AttemptError says how far an attempt on one server got, and why it stopped.
type AttemptError struct {
	Server discovery.Server
	Stage  Stage
	Err    error
}

func (e *AttemptError) Error() string {
	return fmt.Sprintf("%s (from %s): %s: %s", e.Server, text.Escape(e.Server.Source), e.Stage, text.Escape(e.Err.Error()))
}

// Unwrap returns the cause.
func (e *AttemptError) Unwrap() error { return e.Err }

// StatusError is the HTTP status with which a proxy refused a tunnel, or a
// server or its front door refused a WebSocket. Redirects are not followed.
type StatusError struct {
	Code int
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("refused with HTTP %d %s", e.Code, http.StatusText(e.Code)))
}

// ConnectError reports that no server accepted the connection. For
// [errors.Is] and [errors.As] it is [nats.ErrNoServers] and every error in it.
type ConnectError struct {
	// Attempts holds the failures of the last round.
	Attempts []*AttemptError
	// Causes holds what else went wrong: the context's end, a stale or empty
	// backend, a skipped record, an error of the selector or the refresher.
	Causes []error
}

// Error names every cause and, up to 100 of them, every attempt.
func (e *ConnectError) Error() string {
	const most = 100
	var b strings.Builder
	b.WriteString(nats.ErrNoServers.Error())
	for _, err := range e.Attempts[:min(most, len(e.Attempts))] {
		b.WriteString("\n  " + err.Error())
	}
	if more := len(e.Attempts) - most; more > 0 {
		fmt.Fprintf(&b, "\n  and %d more servers", more)
	}
	for _, err := range e.Causes {
		b.WriteString("\n  " + text.Escape(err.Error()))
	}
	return b.String()
}

// Unwrap returns [nats.ErrNoServers], the attempts and the causes.
func (e *ConnectError) Unwrap() []error {
	errs := []error{nats.ErrNoServers}
	for _, err := range e.Attempts {
		errs = append(errs, err)
	}
	return append(errs, e.Causes...)
}
