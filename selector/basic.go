package selector

import (
	"context"
	"math/rand/v2"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/guard"
)

// Default picks among the servers of the best priority, at random and in
// proportion to their weights. Draining servers come last. With an
// [Attempt.Seed] it draws as [Rendezvous] does, with the seed for a key, so that
// rebalancing moves no more connections than it must.
func Default() Selector { return weighted{Harmless: true} }

type weighted struct{ guard.Harmless }

func (w weighted) Select(_ context.Context, a Attempt) (discovery.Server, error) {
	return selectWith(w, a)
}

func (weighted) pick(o offer) *Candidate {
	if o.seed != 0 {
		return rendezvous{seed: mix(o.seed)}.pick(o)
	}
	best, total := o.at(0).rank(), 0.0
	for i := range o.len() {
		switch c := o.at(i); {
		case c.rank() == best:
			total += c.weight()
		case c.rank().above(best):
			best, total = c.rank(), c.weight()
		}
	}

	if c := o.current(); c != nil && c.rank() == best {
		return c
	}

	var chosen *Candidate
	left := rand.Float64() * total
	for i := 0; i < o.len() && left >= 0; i++ {
		if c := o.at(i); c.rank() == best {
			chosen = c
			left -= c.weight()
		}
	}
	return chosen
}

// Random gives every server the same chance, whatever its priority and weight.
// Draining servers come last. On [ReasonRebalance] it stays.
func Random() Selector { return random{Harmless: true} }

type random struct{ guard.Harmless }

func (r random) Select(_ context.Context, a Attempt) (discovery.Server, error) {
	return selectWith(r, a)
}

func (random) pick(o offer) *Candidate {
	healthy := 0
	for i := range o.len() {
		if !o.at(i).Draining {
			healthy++
		}
	}
	if c := o.current(); c != nil && (!c.Draining || healthy == 0) {
		return c
	}
	if healthy == 0 {
		return o.at(rand.N(o.len()))
	}
	for i, skip := 0, rand.N(healthy); ; i++ {
		if c := o.at(i); !c.Draining {
			if skip == 0 {
				return c
			}
			skip--
		}
	}
}

// Ordered picks the first server in the order of the backends and of their
// lists, whatever its priority and weight. Draining servers come last.
func Ordered() Selector { return ordered{Harmless: true} }

type ordered struct{ guard.Harmless }

func (p ordered) Select(_ context.Context, a Attempt) (discovery.Server, error) {
	return selectWith(p, a)
}

func (ordered) pick(o offer) *Candidate {
	for i := range o.len() {
		if c := o.at(i); !c.Draining {
			return c
		}
	}
	return o.at(0)
}
