package discovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natscout/natscout/internal/backoff"
)

// Backend supplies servers. Registries implement it, and so can users.
//
// A backend needs no retry loop and no Close. When Watch fails, the connection
// keeps the last list, marks it stale and calls Watch again after a pause; to
// ask for a fresh list it cancels Watch and calls it anew. One connection runs
// one Watch at a time, but several connections may watch one Backend at once.
//
// A Backend that is a [fmt.Stringer] goes by that name in events, logs, metrics
// and [Server.Source], so it must hold no secret. Others are "backend 1" and so
// on. The names "gossip", "refresher" and "selector" are taken.
type Backend interface {
	// Watch calls update with the whole list, once as soon as it is known and
	// again whenever it may have changed, until ctx ends or it can no longer
	// tell that the list is current. A nil return means that the list is final.
	//
	// update copies its argument, never blocks, and is ignored once Watch has
	// returned.
	Watch(ctx context.Context, update func([]Server)) error
}

// ErrMisconfigured is wrapped by a Watch error that no retry can fix, such as
// a malformed URL in a static list. It fails the first connect at once.
var ErrMisconfigured = errors.New("misconfigured")

// BackendFunc adapts a function to [Backend].
type BackendFunc func(ctx context.Context, update func([]Server)) error

// Watch calls f.
func (f BackendFunc) Watch(ctx context.Context, update func([]Server)) error { return f(ctx, update) }

// Named gives b the name by which events and [Server.Source] know it.
func Named(name string, b Backend) Backend { return &named{b, name} }

type named struct {
	Backend
	name string
}

func (n *named) String() string { return n.name }

// Unwrap returns the backend that was given the name.
func (n *named) Unwrap() Backend { return n.Backend }

// Poll returns a Backend that calls list at once, and then again after each
// pause of about every. Pauses are up to a tenth shorter, at random, so that a
// fleet does not poll in step. An every of 0 means 10 seconds.
//
// An error from list ends the Watch, so the last list stands and is stale. The
// exception is a [SkippedError] beside servers, whose records become warnings:
// list may return the results of [ParseRecords] as they are.
//
// Each call has 30 seconds, and then counts as failed. A call that outlives its
// context is not waited for, so it may still run during the next one.
func Poll(every time.Duration, list func(context.Context) ([]Server, error)) Backend {
	if every == 0 {
		every = 10 * time.Second
	}
	return BackendFunc(func(ctx context.Context, update func([]Server)) error {
		if every < 0 || list == nil {
			return fmt.Errorf("%w: Poll needs a positive interval and a list function", ErrMisconfigured)
		}
		for {
			servers, err := pollOnce(ctx, list)
			if skipped, ok := errors.AsType[*SkippedError](err); ok && len(servers) > 0 {
				for _, record := range skipped.Records {
					Warn(ctx, record)
				}
			} else if err != nil {
				return err
			}
			update(servers)
			if !backoff.Sleep(ctx, every-backoff.Within(every/10)) {
				return ctx.Err()
			}
		}
	})
}

const (
	// pollTimeout bounds one call of a list function.
	pollTimeout = 30 * time.Second
	// pollGrace is how long a cancelled call is waited for, so that a function
	// that obeys its context does not outlive the Watch.
	pollGrace = time.Second
)

var errPollTimeout = fmt.Errorf("no list within %s: %w", pollTimeout, context.DeadlineExceeded)

func pollOnce(ctx context.Context, list func(context.Context) ([]Server, error)) ([]Server, error) {
	call, cancel := context.WithTimeoutCause(ctx, pollTimeout, errPollTimeout)
	defer cancel()
	var (
		servers []Server
		err     error
	)
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		servers, err = list(call)
	}()

	select {
	case <-returned:
	case <-call.Done():
	}
	switch {
	case ctx.Err() != nil:
		select {
		case <-returned:
		case <-time.After(pollGrace):
		}
		return nil, ctx.Err()
	case call.Err() != nil:
		return nil, errPollTimeout
	}
	return servers, err
}

func cloneList(list []Server) []Server {
	out := make([]Server, len(list))
	for i, s := range list {
		out[i] = s.Clone()
	}
	return out
}
