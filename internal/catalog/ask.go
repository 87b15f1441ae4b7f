package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
)

const (
	// otherBackendsWait is how long the first connect waits for the other backends
	// once one has listed a server.
	otherBackendsWait = 250 * time.Millisecond
	// askAgainWait is how long a round waits for backends that it has asked again.
	// Later answers are not lost: they join the round, or end its backoff.
	askAgainWait = time.Second
	// restartInterval is the least time between two restarts of one backend.
	restartInterval = time.Second
	// hungAfter is how long a Watch may work on its first list before it is restarted.
	// The time doubles with each such restart, so that even a slower one gets to finish.
	hungAfter = time.Minute
)

// AwaitFirst returns when the first connect should start, or ctx has ended:
// once every backend has answered, soon after the first list with a server in
// it, or after Options.Patience. Its error is that of a misconfigured backend.
func (c *Catalog) AwaitFirst(ctx context.Context) error {
	allAnswered := func() bool {
		return !slices.ContainsFunc(c.backends, func(b *backend) bool { return !b.answered() })
	}
	ready := c.await(ctx, c.opts.Patience, func() bool {
		return allAnswered() || c.misconfigured() != nil || len(c.opts.Known) > 0 ||
			slices.ContainsFunc(c.backends, func(b *backend) bool { return len(b.list.Entries) > 0 })
	})
	if ready {
		c.await(ctx, otherBackendsWait, func() bool { return allAnswered() || c.misconfigured() != nil })
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	return c.misconfigured()
}

func (b *backend) answered() bool { return b.final || b.err != nil || !b.updated.IsZero() }

func (c *Catalog) misconfigured() error {
	for _, b := range c.backends {
		if errors.Is(b.err, discovery.ErrMisconfigured) {
			return fmt.Errorf("%s: %w", b.name, b.err)
		}
	}
	return nil
}

// AskAgain restarts the Watch of every backend, and waits a little for their
// answers. It leaves out one whose list is final, one that was restarted a
// moment ago, and one that is still working on its answer.
func (c *Catalog) AskAgain(ctx context.Context) {
	var asked []*backend
	c.mu.Lock()
	for _, b := range c.backends {
		if b.final || b.restart == nil || time.Since(b.restarted) < restartInterval ||
			b.waiting && time.Since(b.started) < max(c.opts.Patience, hungAfter)<<b.hungRestarts {
			continue
		}
		if b.waiting {
			b.hungRestarts++
		}
		b.waiting, b.restarted = true, time.Now()
		b.restart()
		asked = append(asked, b)
	}
	c.mu.Unlock()

	c.await(ctx, askAgainWait, func() bool {
		return !slices.ContainsFunc(asked, func(b *backend) bool { return b.waiting })
	})
}

// await waits until done, which runs under the lock, or at most for limit.
// It reports whether done came true.
func (c *Catalog) await(ctx context.Context, limit time.Duration, done func() bool) bool {
	var expired <-chan time.Time // started only if there is a wait
	for ctx.Err() == nil {
		c.mu.Lock()
		ok, changed := done(), c.changed
		c.mu.Unlock()
		if ok {
			return true
		}
		if expired == nil {
			expired = time.After(limit)
		}
		select {
		case <-changed:
		case <-expired:
			return false
		case <-ctx.Done():
		}
	}
	return false
}

// Backends returns the state of each backend.
func (c *Catalog) Backends() []failover.BackendState {
	c.mu.Lock()
	defer c.mu.Unlock()
	states := make([]failover.BackendState, len(c.backends))
	for i, b := range c.backends {
		states[i] = failover.BackendState{
			Name: b.name, Size: len(b.list.Entries), Updated: b.updated,
			Stale: b.err != nil, Err: b.err, StaleSince: b.staleSince, Warnings: slices.Clone(b.warnings),
		}
	}
	return states
}

// Troubles returns what may explain a lack of servers.
func (c *Catalog) Troubles() []error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	warnings := func(src source) {
		for _, w := range src.warnings {
			errs = append(errs, fmt.Errorf("%s: %w", src.name, w))
		}
	}
	for _, b := range c.backends {
		switch {
		case b.err != nil:
			errs = append(errs, fmt.Errorf("%s: %w", b.name, b.err))
		case !b.answered():
			errs = append(errs, fmt.Errorf("%s: has not answered", b.name))
		case len(b.list.Entries) == 0:
			errs = append(errs, fmt.Errorf("%s: lists no servers", b.name))
		}
		warnings(b.source)
	}
	warnings(c.refreshed)
	return errs
}
