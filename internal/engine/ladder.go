package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/selector"
)

// freeFlaps is how often in a row a server may drop a fresh connection before
// the next search starts with a pause.
const freeFlaps = 2

// Limits bound one call of [Session.Connect].
type Limits struct {
	// Rounds is how often to climb the ladder. 0 is without end.
	Rounds int
	// Final says that the connection closes if the search fails.
	Final bool
	// Failed, if set, is told of each failed attempt. It must not block.
	Failed func(error)
}

// Connect ends the session's stream, if it has one, and finds another. After a
// failed search it goes on where that one stopped: with a backoff.
func (s *Session) Connect(ctx context.Context, limits Limits) (*dial.Stream, error) {
	s.hangUp()
	s.searching <- struct{}{} // a move ends with the stream that it is leaving
	defer func() { <-s.searching }()
	s.hangUp()
	if next := s.takeNext(); next != nil && next.begin() == nil {
		return next.Stream, nil
	}

	e, o := s.engine, s.resume()
	o.failed = limits.Failed
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	if limit := e.cfg.GiveUpAfter; limit > 0 {
		ctx, cancel = context.WithDeadlineCause(ctx, o.since.Add(limit), fmt.Errorf("gave up after %s", limit))
		defer cancel()
	}

	for n := 1; ; n++ {
		s.pause(ctx)
		if ctx.Err() == nil || o.failure == nil {
			o.rounds, o.retryAt = o.rounds+1, time.Time{}
			r := s.newRound(o)
			if l := r.climb(ctx); l != nil {
				if t := s.open(l, o); t.begin() == nil {
					s.outage = nil
					return t.Stream, nil
				}
			}
			// A round that was cut short says less than the one before it.
			if o.version = r.view.Version; ctx.Err() == nil || o.failure == nil {
				o.failure = r.failure()
			}
			if o.from != "" && ctx.Err() == nil { // the server that was left is better than none
				o.reason, o.from, o.avoid = selector.ReasonLost, "", ""
			}
		}
		if ctx.Err() != nil || n == limits.Rounds {
			return nil, s.giveUp(ctx, limits)
		}
	}
}

func (s *Session) hangUp() {
	if stream, _ := s.Current(); stream != nil {
		_ = stream.Close()
	}
}

func (s *Session) giveUp(ctx context.Context, limits Limits) error {
	e, err := s.engine, *s.outage.failure
	if ctx.Err() != nil {
		err.Causes = append([]error{context.Cause(ctx)}, err.Causes...)
	}
	if limits.Final && e.ctx.Err() == nil {
		e.events.emit(failover.Escalated{Round: s.outage.rounds, Step: failover.StepGiveUp, Err: &err})
	}
	return &err
}

// pause waits before a round: for the backoff after a failed one, which only a
// changed list or Hurry cuts short, or to slow down a server that accepts
// logins and then hangs up.
func (s *Session) pause(ctx context.Context) {
	e, o := s.engine, s.outage
	if ctx.Err() != nil {
		return
	}
	if o.rounds == 0 {
		s.mu.Lock()
		flaps := s.flaps
		s.mu.Unlock()
		if flaps > freeFlaps {
			backoff.Sleep(ctx, backoff.Delay(flaps-freeFlaps, e.cfg.MinBackoff, e.cfg.MaxBackoff))
		}
		return
	}

	if round := o.rounds; o.retryAt.IsZero() {
		delay, _ := guard.Call(ctx, func() (time.Duration, error) { return e.opts.Backoff(round), nil }, nil)
		e.events.emit(failover.Escalated{Round: round, Step: failover.StepBackoff, Delay: delay, Err: o.failure})
		o.retryAt = time.Now().Add(delay)
	}
	e.awaitChange(ctx, o.version, time.Until(o.retryAt), s.hurry)
}

// awaitChange waits until the lists move on from version, limit has passed, ctx
// has ended or hurry has fired.
func (e *Engine) awaitChange(ctx context.Context, version uint64, limit time.Duration, hurry <-chan struct{}) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for view := e.catalog.View(); view.Version == version; view = e.catalog.View() {
		select {
		case <-view.Changed:
			continue
		case <-timer.C:
		case <-hurry:
		case <-ctx.Done():
		}
		return
	}
}

// climb runs the round and, while that fails, asks for more servers: first the
// backends, then the refresher.
func (r *round) climb(ctx context.Context) *dial.Link {
	e := r.session.engine
	if l := r.run(ctx); l != nil || ctx.Err() != nil {
		return l
	}

	if len(e.cfg.Backends) > 0 {
		r.escalate(failover.StepBackends)
		if l := r.runDuring(ctx, e.catalog.AskAgain); l != nil || ctx.Err() != nil {
			return l
		}
	}
	if e.cfg.Refresher == nil {
		return nil
	}

	r.escalate(failover.StepRefresher)
	request := discovery.RefreshRequest{Round: r.search.rounds}
	for _, failed := range r.errors {
		request.Failed = append(request.Failed, discovery.Failure{Server: failed.Server.Clone(), Err: failed})
	}
	var (
		servers []discovery.Server
		err     error
	)
	if l := r.runDuring(ctx, func(ctx context.Context) { servers, err = e.refresh(ctx, request) }); l != nil || ctx.Err() != nil {
		return l
	}
	var answer catalog.List
	if err == nil {
		answer, err = e.catalog.SetRefreshed(servers)
	}
	if err != nil {
		r.causes = append(r.causes, fmt.Errorf("refresher: %w", err))
	}
	if len(answer.Entries) == 0 {
		return nil
	}
	r.offerAgain(answer)
	return r.run(ctx)
}

func (r *round) escalate(step failover.Step) {
	if e := r.session.engine; e.events.wanted() {
		e.events.emit(failover.Escalated{Round: r.search.rounds, Step: step, Err: r.failure()})
	}
}

// runDuring calls ask, and resumes the round for each list that changes before
// it returns. A slow source thus never delays a server that another has named.
func (r *round) runDuring(ctx context.Context, ask func(context.Context)) *dial.Link {
	asking, cancel := context.WithCancel(ctx)
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		ask(asking)
	}()
	defer func() {
		cancel()
		<-answered
	}()

	for done := false; !done; {
		select {
		case <-answered:
			done = true
		case <-r.view.Changed:
		}
		if r.refresh() {
			if l := r.run(ctx); l != nil {
				return l
			}
		}
	}
	return nil
}

func (e *Engine) refresh(ctx context.Context, request discovery.RefreshRequest) ([]discovery.Server, error) {
	ctx, cancel := e.askContext(ctx)
	defer cancel()
	return guard.Serial(ctx, e.refreshing, func() ([]discovery.Server, error) { return e.cfg.Refresher.Refresh(ctx, request) })
}

func (e *Engine) askContext(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := e.cfg.AskTimeout
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within Config.AskTimeout of %s: %w", limit, context.DeadlineExceeded))
}
