package engine

import (
	"sync"
	"time"

	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/selector"
)

// shortLife is the least that a connection must last not to count as a flap.
const shortLife = time.Second

// health remembers how each server has behaved.
type health struct {
	cooldown time.Duration

	mu      sync.Mutex
	records map[string]record
}

type record struct {
	failures int
	lastErr  error
	failedAt time.Time
	flaps    int // connections in a row that ended soon after their login
}

func (h *health) update(key string, change func(*record)) record {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.records[key]
	change(&r)
	h.records[key] = r
	return r
}

func (r *record) fail(err error) { r.failures, r.lastErr, r.failedAt = r.failures+1, err, time.Now() }

func (h *health) failed(key string, err error) { h.update(key, func(r *record) { r.fail(err) }) }

func (h *health) accepted(key string) {
	h.update(key, func(r *record) { *r = record{flaps: r.flaps} })
}

// lost records the end of a connection, and returns the server's flaps.
func (h *health) lost(key string, err error, lived time.Duration) int {
	return h.update(key, func(r *record) {
		r.fail(err)
		if r.flaps++; lived >= shortLife {
			r.flaps = 0
		}
	}).flaps
}

// forget drops what no longer matters of servers that are in no list.
func (h *health) forget(list catalog.List) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, r := range h.records {
		if _, listed := list.Find(key); !listed && time.Since(r.failedAt) > h.cooldown {
			delete(h.records, key)
		}
	}
}

// tiers holds candidates in the order of their offer: by rank and, within a
// rank, those that are cooling down after the others.
type tiers [2 * catalog.Ranks][]selector.Candidate

// tiers sorts copies of the entries that are wanted.
func (h *health) tiers(list catalog.List, want func(catalog.Entry) bool) tiers {
	h.mu.Lock()
	defer h.mu.Unlock()
	var t tiers
	coolSince := time.Now().Add(-h.cooldown)
	for _, e := range list.Entries {
		if !want(e) {
			continue
		}
		r, i := h.records[e.Key], 2*e.Rank
		if r.failedAt.After(coolSince) {
			i++
		}
		t[i] = append(t[i], selector.Candidate{Server: e.Clone(), Failures: r.failures, LastErr: r.lastErr})
	}
	return t
}

// first returns the best tier that has a candidate, or nil.
func (t *tiers) first() *[]selector.Candidate {
	for i := range t {
		if len(t[i]) > 0 {
			return &t[i]
		}
	}
	return nil
}
