package dial

import (
	"context"
	"slices"
	"time"

	"github.com/natscout/natscout/failover"
)

// race goes through the endpoints of one attempt.
type race struct {
	*route
	endpoints []string // that have yet to greet or to fail
	failure   *failover.AttemptError
}

// nextToGreet returns the first endpoint to greet, or nil if none does. A TCP
// connection is not enough: the kernel of a frozen server still accepts those.
func (r *race) nextToGreet(ctx context.Context) *Link {
	if len(r.endpoints) == 1 {
		l, err := r.open(ctx, r.endpoints[0])
		r.finish(r.endpoints[0], err)
		return l
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(ErrLostRace)
	type result struct {
		endpoint string
		link     *Link
		err      *failover.AttemptError
	}
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	stagger := time.NewTimer(r.dialer.Stagger)
	defer stagger.Stop()

	for waiting, running := slices.Clone(r.endpoints), 0; ; {
		// With ctx at an end, one endpoint is still opened, for its error.
		if len(waiting) > 0 && running < addressRace && (ctx.Err() == nil || running == 0 && r.failure == nil) {
			go func(endpoint string) {
				l, err := r.open(ctx, endpoint)
				select {
				case results <- result{endpoint, l, err}:
				case <-over:
					if l != nil {
						_ = l.Close()
					}
				}
			}(waiting[0])
			waiting, running = waiting[1:], running+1
			stagger.Reset(r.dialer.Stagger)
		}
		if running == 0 {
			return nil
		}
		select {
		case <-stagger.C:
		case res := <-results:
			running--
			r.finish(res.endpoint, res.err)
			if res.err == nil {
				return res.link
			}
		}
	}
}

// finish ends one turn of an endpoint.
func (r *race) finish(endpoint string, err *failover.AttemptError) {
	i := slices.Index(r.endpoints, endpoint)
	r.endpoints = slices.Delete(r.endpoints, i, i+1)
	// An address that answered at all has the more telling error.
	if err != nil && (r.failure == nil || r.failure.Stage == failover.StageTCP) {
		r.failure = err
	}
}
