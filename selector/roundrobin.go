package selector

import (
	"context"
	"hash/maphash"
	"maps"
	"sync"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/guard"
)

// RoundRobin picks the server that has waited longest for its turn, whatever
// its priority and weight, starting in list order. Connections that share one
// RoundRobin share the turns, and so spread evenly. Draining servers come last.
// On [ReasonRebalance] it stays, and uses up no turn.
func RoundRobin() Selector {
	return &roundRobin{Harmless: true, seed: maphash.MakeSeed(), lastTurn: map[uint64]uint64{}}
}

// roundRobin remembers turns by server. A counter would skip some servers
// forever, since the offer differs from one call to the next.
type roundRobin struct {
	guard.Harmless
	seed maphash.Seed

	mu             sync.Mutex
	turn           uint64
	lastTurn       map[uint64]uint64 // by hash of the URL, which may hold a secret
	mostCandidates int               // the most candidates seen at once
}

func (r *roundRobin) Select(_ context.Context, a Attempt) (discovery.Server, error) {
	return selectWith(r, a)
}

func (r *roundRobin) pick(o offer) *Candidate {
	r.mu.Lock()
	defer r.mu.Unlock()

	chosen := o.at(0)
	oldest := r.lastTurn[r.id(chosen)]
	for i := 1; i < o.len(); i++ {
		c := o.at(i)
		if c.Draining && !chosen.Draining {
			continue
		}
		if turn := r.lastTurn[r.id(c)]; turn < oldest || c.Draining != chosen.Draining {
			chosen, oldest = c, turn
		}
	}
	if c := o.current(); c != nil && c.Draining == chosen.Draining {
		return c
	}
	r.turn++
	r.lastTurn[r.id(chosen)] = r.turn
	r.mostCandidates = max(r.mostCandidates, len(o.all))
	r.forget()
	return chosen
}

func (r *roundRobin) id(c *Candidate) uint64 { return maphash.String(r.seed, c.URL) }

// forget bounds the memory that departed servers take. It drops the oldest
// turns, and a server without a turn counts as the oldest anyway.
func (r *roundRobin) forget() {
	const margin = 1024
	if keep := r.mostCandidates + margin; len(r.lastTurn) > 2*keep {
		maps.DeleteFunc(r.lastTurn, func(_, turn uint64) bool { return r.turn-turn >= uint64(keep) })
	}
}
