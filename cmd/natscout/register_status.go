package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/text"
)

// registerStatus shows the state of a registration in the log, in /readyz and
// in the metrics. It drops the errors of writing to the log, because a full disk
// must not take a server out of the registry.
type registerStatus struct {
	*app
	*telemetry
	server discovery.Server

	mu    sync.Mutex                  // guards the fields below
	state discovery.RegistrationState // "" until the registry has first been called
	cause error                       // why the state is withdrawn or unknown
}

func newRegisterStatus(a *app, t *telemetry, server discovery.Server) *registerStatus {
	s := &registerStatus{app: a, telemetry: t, server: server}
	for _, state := range []discovery.RegistrationState{
		discovery.StateListed, discovery.StateDraining, discovery.StateWithdrawn, discovery.StateUnknown,
	} {
		t.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "natscout_register_state",
			Help:        "1 for the state that the server's record is in, and 0 for the others.",
			ConstLabels: prometheus.Labels{"state": string(state)},
		}, func() float64 {
			if current, _ := s.current(); current == state {
				return 1
			}
			return 0
		}))
	}
	return s
}

func (s *registerStatus) current() (discovery.RegistrationState, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, s.cause
}

// ready returns nil while clients are sent to the server, and otherwise why not.
func (s *registerStatus) ready() error {
	state, cause := s.current()
	switch {
	case state == discovery.StateListed:
		return nil
	case state == discovery.StateDraining:
		return errors.New("registered as draining: the server is in lame duck mode")
	case state == discovery.StateUnknown:
		return fmt.Errorf("not known to be registered: the registry fails: %s", text.Escape(cause.Error()))
	case cause != nil:
		return fmt.Errorf("not registered: the server fails its check: %s", text.Escape(cause.Error()))
	case state == discovery.StateWithdrawn:
		return errors.New("not registered: shutting down")
	}
	return errors.New("not registered: starting")
}

// updateCause keeps the cause of a withdrawal up to date. A server may go on
// failing for another reason, and that is no change of state.
func (s *registerStatus) updateCause(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == discovery.StateWithdrawn && err != nil && !errors.Is(err, discovery.ErrDraining) {
		s.cause = err
	}
}

// changed is a [discovery.Registration] OnChange.
func (s *registerStatus) changed(state discovery.RegistrationState, cause error) {
	s.mu.Lock()
	s.state, s.cause = state, cause
	s.mu.Unlock()

	c, word, detail := yellow, string(state), s.server.String()
	switch {
	case state == discovery.StateListed:
		c = green
	case state == discovery.StateUnknown:
		c, word, detail = red, "retrying", "the registry fails: "+cause.Error()
	case cause != nil:
		c, detail = red, cause.Error()
	}
	if !s.json {
		_ = s.printTimed(s.stderr, c, word, detail)
		return
	}
	level, attrs := slog.LevelInfo, []slog.Attr{slog.String("server", s.server.String())}
	if cause != nil {
		level, attrs = slog.LevelWarn, append(attrs, slog.String("error", cause.Error()))
	}
	s.log.LogAttrs(context.Background(), level, word, attrs...)
}

func (s *registerStatus) warn(warning string) {
	if s.json {
		s.log.Warn("warning", "server", s.server.String(), "warning", warning)
		return
	}
	_ = s.printTimed(s.stderr, yellow, "warning", warning)
}
