package selector

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/guard"
)

// Rendezvous picks the same server for the same key, in every process and
// whatever the order of the list. Keys spread over the servers of the best
// priority in proportion to their weights. When a server leaves only its keys
// move, and when one joins only the keys that it takes. Draining servers come
// last.
func Rendezvous(key string) Selector { return rendezvous{Harmless: true, seed: hash(0, key)} }

type rendezvous struct {
	guard.Harmless
	seed uint64
}

func (r rendezvous) Select(_ context.Context, a Attempt) (discovery.Server, error) {
	return selectWith(r, a)
}

// pick gives each server an exponentially distributed cost whose rate is its
// weight. The lowest of such costs falls to each in proportion to its rate.
func (r rendezvous) pick(o offer) *Candidate {
	chosen, lowest := o.at(0), math.Inf(1)
	for i := range o.len() {
		c := o.at(i)
		if c.rank() != chosen.rank() {
			if !c.rank().above(chosen.rank()) {
				continue
			}
			lowest = math.Inf(1)
		}
		key := address.Key(c.URL)
		u := r.draw(key)
		if u > lowest*c.weight() {
			continue // -ln(1-u) is at least u, so most servers need no logarithm
		}
		if cost := cost(u, c); cost < lowest || cost == lowest && r.winsTie(c, chosen) {
			chosen, lowest = c, cost
		}
	}
	return chosen
}

// winsTie decides between servers of equal cost. Those that differ only in their query
// always have that, and divide their address's keys between them.
func (r rendezvous) winsTie(c, other *Candidate) bool {
	if c.Key() != other.Key() {
		return c.Key() < other.Key()
	}
	return r.draw(address.Query(c.URL)) < r.draw(address.Query(other.URL))
}

// draw returns a number from 0 up to 1 that is fixed for the seed and the key.
func (r rendezvous) draw(key string) float64 { return float64(hash(r.seed, key)>>11) / (1 << 53) }

func cost(draw float64, c *Candidate) float64 { return -math.Log1p(-draw) / c.weight() }

// hash folds s into h eight bytes at a time. The standard library's hashes
// differ between processes, or are too slow, or barely tell similar addresses
// apart. A change to this one would move every user's keys.
func hash(h uint64, s string) uint64 {
	for ; len(s) >= 8; s = s[8:] {
		h = mix(h ^ binary.BigEndian.Uint64([]byte(s[:8])))
	}
	tail := uint64(1)
	for i := range len(s) {
		tail = tail<<8 | uint64(s[i])
	}
	return mix(h ^ tail)
}

// mix is the finisher of SplitMix64.
func mix(h uint64) uint64 {
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}
