package selector

import (
	"context"
	"errors"
	"iter"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
)

// offer is a subset of an Attempt's candidates. A Candidate is large, so
// built-in policies pass indexes to one another instead of copies.
type offer struct {
	all   []Candidate
	among []int // indexes into all, in order; nil means all of them
	seed  uint64
	stay  string // the URL of the current server, if staying is a choice
}

func offerOf(a Attempt) offer {
	o := offer{all: a.Candidates, seed: a.Seed}
	if a.Reason == ReasonRebalance {
		o.stay = a.Current.URL
	}
	return o
}

// only returns the offer of the candidates at these indexes into all.
func (o offer) only(among []int) offer {
	o.among = among
	return o
}

// where returns the offer of the candidates that pass a test.
func (o offer) where(test func(*Candidate) bool) offer {
	among := make([]int, 0, o.len())
	for i := range o.len() {
		if test(o.at(i)) {
			among = append(among, o.index(i))
		}
	}
	return o.only(among)
}

// current returns the candidate that means staying, or nil.
func (o offer) current() (current *Candidate) {
	if o.stay == "" {
		return nil
	}
	key := address.Key(o.stay)
	for i := range o.len() {
		// Servers behind one proxy can differ only in their query.
		if c := o.at(i); c.Key() == key && (current == nil || c.URL == o.stay) {
			current = c
		}
	}
	return current
}

func (o offer) len() int {
	if o.among == nil {
		return len(o.all)
	}
	return len(o.among)
}

// index returns where the offer's ith candidate stands in all.
func (o offer) index(i int) int {
	if o.among == nil {
		return i
	}
	return o.among[i]
}

func (o offer) at(i int) *Candidate { return &o.all[o.index(i)] }

// picker is a built-in policy that chooses by itself.
type picker interface {
	// pick returns one candidate of an offer that is not empty.
	pick(o offer) *Candidate
}

func selectWith(p picker, a Attempt) (discovery.Server, error) {
	if len(a.Candidates) == 0 {
		return discovery.Server{}, ErrExhausted
	}
	return p.pick(offerOf(a)).Server, nil
}

// ask has s choose from o, which is not empty. Only a selector from outside
// this package needs the candidates copied.
func ask(ctx context.Context, s Selector, a Attempt, o offer) (discovery.Server, error) {
	switch s := s.(type) {
	case picker:
		return s.pick(o).Server, nil
	case *grouping:
		return s.selectFrom(ctx, a, o)
	case nearest:
		return s.selectFrom(ctx, a, o)
	}
	a.Candidates = make([]Candidate, o.len())
	for i := range a.Candidates {
		a.Candidates[i] = *o.at(i)
	}
	return s.Select(ctx, a)
}

// askInTurn offers s one group after another, until its answer is not ErrExhausted.
func askInTurn(ctx context.Context, s Selector, a Attempt, groups iter.Seq[offer]) (discovery.Server, error) {
	for group := range groups {
		if server, err := ask(ctx, s, a, group); !errors.Is(err, ErrExhausted) {
			return server, err
		}
	}
	return discovery.Server{}, ErrExhausted
}

// rank orders candidates by whether they are draining, and then by priority. Weights
// count only within a rank.
type rank struct {
	draining bool
	priority int
}

func (c *Candidate) rank() rank { return rank{c.Draining, c.Priority} }

func (r rank) above(other rank) bool {
	if r.draining != other.draining {
		return other.draining
	}
	return r.priority < other.priority
}

// weight is a float so that a sum of weights cannot overflow.
func (c *Candidate) weight() float64 { return float64(max(c.Weight, 1)) }
