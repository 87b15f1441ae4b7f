package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/guard"
)

// outcome is the end of one attempt.
type outcome struct {
	link *dial.Link
	err  *failover.AttemptError
}

// attempt tries one server, and delivers the outcome unless the race is over.
// avoid is the ID of a server that will not do, or empty.
func (e *Engine) attempt(ctx context.Context, client Client, avoid string, server discovery.Server, number int, outcomes chan<- outcome, over <-chan struct{}) {
	start := time.Now()
	l, err := e.dial(ctx, server)
	if err == nil {
		if info, _ := l.Info(); avoid != "" && info.ID == avoid {
			err = l.Refuse(errSameServer)
		} else {
			err = client.logIn(ctx, l)
		}
	}
	if err != nil {
		l = nil
	}

	event := failover.Attempted{Client: client.name(), Number: number, Server: server.Clone(), Stage: failover.StageLogin, Duration: time.Since(start)}
	switch {
	case err == nil:
		e.stats.accepted(server.Key())
	case errors.Is(err, errSameServer), client.Foreign != nil && client.Foreign(err):
	case ctx.Err() == nil || !errors.Is(err, context.Cause(ctx)):
		e.stats.failed(server.Key(), err)
	case !errors.Is(err, failover.ErrAbandoned):
		err.Err = fmt.Errorf("%w: %w", failover.ErrAbandoned, err.Err)
	}
	if err != nil {
		event.Stage, event.Err = err.Stage, err.Err
	}
	if !client.quiet {
		e.events.emit(event)
	}

	select {
	case outcomes <- outcome{l, err}:
	case <-over:
		if l != nil {
			_ = l.Close()
		}
	}
}

// dial gets as far as the greeting of a server that the Config allows.
func (e *Engine) dial(ctx context.Context, server discovery.Server) (*dial.Link, *failover.AttemptError) {
	settings, err := SettingsFor(e.cfg(), server)
	if err == nil {
		err = e.allow(ctx, server)
	}
	if err != nil {
		return nil, &failover.AttemptError{Server: server, Stage: failover.StageSettings, Err: err}
	}
	return e.setup.Load().dialer.Dial(ctx, dial.Target{Server: server, Settings: settings})
}

func (c Client) logIn(ctx context.Context, l *dial.Link) *failover.AttemptError {
	if c.Login != nil {
		return c.Login(ctx, l)
	}
	return l.Login(ctx, c.Connect)
}

func (e *Engine) allow(ctx context.Context, server discovery.Server) error {
	if e.cfg().Allow == nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, e.cfg().Timeout, errors.New("Config.Allow did not return in time"))
	defer cancel()
	allowed, err := guard.Call(ctx, func() (bool, error) { return e.cfg().Allow(server.Clone()), nil }, nil)
	if err == nil && !allowed {
		return failover.ErrNotAllowed
	}
	return err
}
