package selector

import (
	"context"
	"iter"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/guard"
)

// minTolerance is the least difference between round trips that counts.
const minTolerance = 2 * time.Millisecond

// Nearest has next choose among the candidates whose [Candidate.RTT] exceeds
// the shortest by at most a quarter, or 2 ms if that is more. If next answers
// [ErrExhausted], it is offered the nearest of the rest. Servers that have not
// been measured come after the others, and draining servers last. A nil next
// means [Default].
//
// Round trips are measured only with Config.ProbeEvery. On [ReasonRebalance] the
// tolerance is twice as wide for the current server, so that noise causes no moves.
func Nearest(next Selector) Selector {
	if next == nil {
		next = Default()
	}
	return nearest{guard.IsHarmless(next), next}
}

type nearest struct {
	guard.Harmless
	next Selector
}

func (n nearest) Select(ctx context.Context, a Attempt) (discovery.Server, error) {
	return n.selectFrom(ctx, a, offerOf(a))
}

func (n nearest) selectFrom(ctx context.Context, a Attempt, o offer) (discovery.Server, error) {
	return askInTurn(ctx, n.next, a, n.groups(o))
}

// groups yields the nearest candidates, and then the nearest of the rest.
func (nearest) groups(o offer) iter.Seq[offer] {
	return func(yield func(offer) bool) {
		for o := o; o.len() > 0; {
			isNear := nearness(o)
			if !yield(o.where(isNear)) {
				return
			}
			o = o.where(func(c *Candidate) bool { return !isNear(c) })
		}
	}
}

// nearness returns a test that at least one candidate of o passes.
func nearness(o offer) func(*Candidate) bool {
	best := o.at(0)
	for i := range o.len() {
		if c := o.at(i); c.nearerThan(best) {
			best = c
		}
	}
	tolerance := max(best.RTT/4, minTolerance)
	within := func(c *Candidate, margin time.Duration) bool {
		return c.Draining == best.Draining && (best.RTT <= 0 || c.RTT > 0 && c.RTT-best.RTT <= margin)
	}

	switch current := o.current(); {
	case current == nil || current.Draining != best.Draining:
	case within(current, 2*tolerance):
		return func(c *Candidate) bool { return c == current || within(c, tolerance/2) }
	case current.RTT <= 0: // one missed measurement is no reason to move
		return func(c *Candidate) bool { return c == current }
	}
	return func(c *Candidate) bool { return within(c, tolerance) }
}

func (c *Candidate) nearerThan(other *Candidate) bool {
	if c.Draining != other.Draining {
		return other.Draining
	}
	return c.RTT > 0 && (other.RTT <= 0 || c.RTT < other.RTT)
}
