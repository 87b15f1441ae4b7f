package engine

import (
	"errors"
	"sync"
	"time"

	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/selector"
)

const (
	// shortLife is the least that a connection must last not to count as a flap.
	shortLife = time.Second
	// maxDoublings bounds the growth of the hold-down time.
	maxDoublings = 4
)

// health remembers how each server has behaved.
type health struct {
	cooldown, holdDown time.Duration

	mu      sync.Mutex
	records map[string]record
}

type record struct {
	failures int
	lastErr  error
	failedAt time.Time
	flaps    int // connections in a row that ended soon after their login
	strikes  int // connections in a row that ended before they had proved steady
	leftAt   time.Time
	rtt      time.Duration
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
	h.update(key, func(r *record) { r.failures, r.lastErr, r.failedAt = 0, nil, time.Time{} })
}

// lost records the end of a connection, and returns the server's flaps.
func (h *health) lost(key string, err error, lived time.Duration) int {
	return h.update(key, func(r *record) {
		// An -ERR that nats.go has no name for objects to what the client sent.
		if said, ok := errors.AsType[proto.ServerError](err); !ok || said.Unwrap() != nil {
			r.fail(err)
		}
		if r.flaps++; lived >= shortLife {
			r.flaps = 0
		}
		if r.strikes++; lived >= h.holdDown<<maxDoublings {
			r.strikes = 1
		}
	}).flaps
}

// left records that a server has sent a connection away.
func (h *health) left(key string, lived time.Duration) {
	h.update(key, func(r *record) {
		if r.strikes++; lived >= h.holdDown<<maxDoublings {
			r.strikes = 1
		}
		r.leftAt = time.Now()
	})
}

// probation returns how long a server must stay up before rebalancing moves to
// it. One failure is forgiven.
func (h *health) probation(key string) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.holdDown << min(max(0, h.records[key].strikes-1), maxDoublings)
}

// measured records a round trip. Noise only ever adds to one, so a shorter one
// counts at once and a longer one by a quarter.
func (h *health) measured(key string, rtt time.Duration) {
	h.update(key, func(r *record) {
		if r.rtt > 0 && rtt > r.rtt {
			rtt = r.rtt + (rtt-r.rtt)/4
		}
		r.rtt = rtt
	})
}

// forget drops what no longer matters of servers that are in no list.
func (h *health) forget(list catalog.List) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, r := range h.records {
		memory := h.cooldown
		if r.strikes > 0 { // one that flaps may leave the list each time
			memory = max(memory, h.holdDown<<maxDoublings)
		}
		if _, listed := list.Find(key); !listed && min(time.Since(r.failedAt), time.Since(r.leftAt)) > memory {
			delete(h.records, key)
		}
	}
}

// tiers holds candidates in the order of their offer: by rank and, within a
// rank, those that are cooling down after the others.
type tiers [2 * catalog.Ranks][]selector.Candidate

// tiers sorts copies of the entries that are wanted.
func (h *health) tiers(entries []catalog.Entry, want func(catalog.Entry) bool) tiers {
	h.mu.Lock()
	defer h.mu.Unlock()
	var t tiers
	coolSince := time.Now().Add(-h.cooldown)
	for _, e := range entries {
		if !want(e) {
			continue
		}
		r, i := h.records[e.Key], 2*e.Rank
		if r.failedAt.After(coolSince) {
			i++
		}
		t[i] = append(t[i], selector.Candidate{Server: e.Clone(), Failures: r.failures, LastErr: r.lastErr, RTT: r.rtt})
	}
	return t
}

// first returns the best tier that has a candidate, or nil. A tier in which all
// are draining comes last: a connection would have to leave those at once.
func (t *tiers) first() (draining *[]selector.Candidate) {
	for i, tier := range t {
		for j := range tier {
			if !tier[j].Draining {
				return &t[i]
			}
		}
		if draining == nil && len(tier) > 0 {
			draining = &t[i]
		}
	}
	return draining
}
