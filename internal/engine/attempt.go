package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/link"
)

// outcome is the end of one attempt.
type outcome struct {
	link *link.Link
	err  *failover.AttemptError
}

// attempt tries one server, and delivers the outcome unless the race is over.
func (e *Engine) attempt(ctx context.Context, client Client, server discovery.Server, number int, outcomes chan<- outcome, over <-chan struct{}) {
	start := time.Now()
	l, err := e.logIn(ctx, client, server)

	event := failover.Attempted{Number: number, Server: server.Clone(), Stage: failover.StageLogin, Duration: time.Since(start)}
	switch {
	case err == nil:
		e.health.accepted(server.Key())
	case client.Foreign != nil && client.Foreign(err):
	case ctx.Err() == nil || !errors.Is(err, context.Cause(ctx)):
		e.health.failed(server.Key(), err)
	case !errors.Is(err, failover.ErrAbandoned):
		err.Err = fmt.Errorf("%w: %w", failover.ErrAbandoned, err.Err)
	}
	if err != nil {
		event.Stage, event.Err = err.Stage, err.Err
	}
	e.events.emit(event)

	select {
	case outcomes <- outcome{l, err}:
	case <-over:
		if l != nil {
			_ = l.Close()
		}
	}
}

func (e *Engine) logIn(ctx context.Context, client Client, server discovery.Server) (*link.Link, *failover.AttemptError) {
	settings, err := settingsFor(&e.cfg, server)
	if err == nil {
		err = e.allow(ctx, server)
	}
	if err != nil {
		return nil, &failover.AttemptError{Server: server, Stage: failover.StageSettings, Err: err}
	}

	l, failed := e.dialer.Dial(ctx, link.Target{Server: server, Settings: settings})
	switch {
	case failed != nil:
	case client.Login != nil:
		failed = client.Login(ctx, l)
	default:
		failed = l.Login(ctx, client.Connect)
	}
	if failed != nil {
		return nil, failed
	}
	return l, nil
}

func (e *Engine) allow(ctx context.Context, server discovery.Server) error {
	if e.cfg.Allow == nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, e.cfg.Timeout, errors.New("Config.Allow did not return in time"))
	defer cancel()
	allowed, err := guard.Call(ctx, func() (bool, error) { return e.cfg.Allow(server.Clone()), nil }, nil)
	if err == nil && !allowed {
		return failover.ErrNotAllowed
	}
	return err
}
