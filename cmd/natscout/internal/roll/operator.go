package roll

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/backoff"
)

// lookEvery is the pause between two looks at the cluster.
const lookEvery = 200 * time.Millisecond

var errInterrupted = errors.New("interrupted")

// Operator drains and restarts servers. Its methods run one at a time.
type Operator struct {
	System *cluster.Client
	// Logins are of the accounts whose leaderships are to be handed over.
	Logins []Login
	// Mark sets or removes a server's draining mark. It reports whether a registry could hold one, or has held one.
	Mark func(ctx context.Context, server cluster.Server, draining bool) (bool, error)
	// Report is told of each step.
	Report func(Event)

	Accept Accept
	// Kick closes the connections that do not leave when they are told to.
	Kick bool
	// Rate paces the requests that move a client or a leadership.
	Rate *rate.Limiter
	// Timeout limits each step: a check, a drain, a restart command and a server's return.
	Timeout time.Duration

	marked string // It names the server that a drain has marked, until that has restarted.
}

// Login is a user of an account other than the system's.
type Login struct {
	discovery.Login
	Label string // It names the login in errors, and holds no secret.
}

func (o *Operator) report(e Event) {
	e.Time = time.Now().UTC()
	o.Report(e)
}

func (o *Operator) warnf(server, format string, args ...any) {
	o.report(Event{Kind: Warning, Server: server, Message: fmt.Sprintf(format, args...)})
}

// limit returns the context for one step. Its cause is fit for an error message.
func (o *Operator) limit(parent context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(parent, o.Timeout, fmt.Errorf("timed out after %s", o.Timeout))
}

// await calls look until that has nothing left to wait for. A look that fails is repeated, since
// servers come and go meanwhile. If ctx ends first, the error is failure and what was last left.
func (o *Operator) await(ctx context.Context, server, failure string, look func() (left string, err error)) error {
	last := "the cluster has not answered"
	for {
		began := time.Now()
		left, err := look()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			last = err.Error()
		case left == "":
			return nil
		case left != last:
			last = left
			o.report(Event{Kind: Waiting, Server: server, Message: left})
		}
		// A cluster that takes long to answer is asked less often.
		if ctx.Err() != nil || !backoff.Sleep(ctx, min(max(lookEvery, time.Since(began)/4), time.Second)) {
			return fmt.Errorf("%s (%w): %s", failure, cause(ctx), last)
		}
	}
}

// awaitState is one step that waits until the cluster's state leaves nothing to wait for.
func (o *Operator) awaitState(ctx context.Context, server, failure string, left func(cluster.State) string) (state cluster.State, err error) {
	ctx, cancel := o.limit(ctx)
	defer cancel()
	err = o.await(ctx, server, failure, func() (string, error) {
		var err error
		state, err = o.System.Read(ctx)
		if err != nil {
			return "", err
		}
		return left(state), nil
	})
	return state, err
}

// cause says why a context has ended.
func cause(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return errInterrupted
	}
	return context.Cause(ctx)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func elapsed(since time.Time) string { return time.Since(since).Round(100 * time.Millisecond).String() }
