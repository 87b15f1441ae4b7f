package selector

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/natscout/natscout/internal/lineup"
)

// A round over n dead servers would cost n² if each attempt looked at all that
// are left. So built-in policies can say in which order they would go through
// them, and the engine then offers one at a time.

// orderer is a built-in policy that can sort an offer.
type orderer interface {
	// order returns indexes into o.all.
	order(o offer) lineup.Lineup
}

func (w weighted) Order(a Attempt) lineup.Lineup    { return w.order(offerOf(a)) }
func (r random) Order(a Attempt) lineup.Lineup      { return r.order(offerOf(a)) }
func (p ordered) Order(a Attempt) lineup.Lineup     { return p.order(offerOf(a)) }
func (r rendezvous) Order(a Attempt) lineup.Lineup  { return r.order(offerOf(a)) }
func (r *roundRobin) Order(a Attempt) lineup.Lineup { return r.order(offerOf(a)) }
func (n *grouping) Order(a Attempt) lineup.Lineup   { return n.order(offerOf(a)) }
func (n nearest) Order(a Attempt) lineup.Lineup     { return n.order(offerOf(a)) }

// sorted orders an offer by rank and then by cost, lowest first.
func (o offer) sorted(place func(*Candidate) (rank, float64)) lineup.Lineup {
	type placed struct {
		index int
		rank  rank
		cost  float64
	}
	all := make([]placed, o.len())
	for i := range all {
		all[i].index = o.index(i)
		all[i].rank, all[i].cost = place(o.at(i))
	}
	slices.SortFunc(all, func(a, b placed) int {
		switch {
		case a.rank == b.rank:
			return cmp.Or(cmp.Compare(a.cost, b.cost), a.index-b.index)
		case a.rank.above(b.rank):
			return -1
		}
		return 1
	})
	indexes := make([]int, len(all))
	for i, p := range all {
		indexes[i] = p.index
	}
	return lineup.Lineup{Indexes: indexes}
}

func (weighted) order(o offer) lineup.Lineup {
	if o.seed != 0 {
		return rendezvous{seed: mix(o.seed)}.order(o)
	}
	return o.sorted(func(c *Candidate) (rank, float64) { return c.rank(), rand.ExpFloat64() / c.weight() })
}

func (random) order(o offer) lineup.Lineup {
	return o.sorted(func(c *Candidate) (rank, float64) { return rank{draining: c.Draining}, rand.Float64() })
}

func (ordered) order(o offer) lineup.Lineup {
	return o.sorted(func(c *Candidate) (rank, float64) { return rank{draining: c.Draining}, 0 })
}

func (r rendezvous) order(o offer) lineup.Lineup {
	return o.sorted(func(c *Candidate) (rank, float64) { return c.rank(), cost(r.draw(c.Key()), c) })
}

func (r *roundRobin) order(o offer) lineup.Lineup {
	r.mu.Lock()
	defer r.mu.Unlock()
	return o.sorted(func(c *Candidate) (rank, float64) { return rank{draining: c.Draining}, float64(r.lastTurn[r.id(c)]) })
}

func (n *grouping) order(o offer) lineup.Lineup { return orderInTurn(n.next, n.groups(o)) }
func (n nearest) order(o offer) lineup.Lineup   { return orderInTurn(n.next, n.groups(o)) }

// orderInTurn has s order one group after another.
func orderInTurn(s Selector, groups iter.Seq[offer]) (all lineup.Lineup) {
	next, ok := s.(orderer)
	if !ok {
		return lineup.Lineup{Unknown: true}
	}
	for group := range groups {
		part := next.order(group)
		if part.Unknown {
			return part
		}
		all.Indexes = append(all.Indexes, part.Indexes...)
	}
	return all
}
