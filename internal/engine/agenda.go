package engine

import (
	"slices"
	"time"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/selector"
)

const (
	// maxHealthRetry bounds the pause between searches for a server that passes its checks.
	maxHealthRetry = 30 * time.Second
	// A login is looked at no earlier than maxRenewalLead before it expires, and no later
	// than minRenewalLead.
	maxRenewalLead = 10 * time.Minute
	minRenewalLead = 100 * time.Millisecond
)

// urgency orders the reasons that are due at one time, the most urgent first.
var urgency = []selector.Reason{
	selector.ReasonRequested, selector.ReasonLameDuck, selector.ReasonDraining,
	selector.ReasonRenewal, selector.ReasonUnhealthy, selector.ReasonRebalance,
}

// reason is a reason to move. One with a request is tried once. Any other stands: it is
// tried again until it is withdrawn, or the link has ended.
type reason struct {
	kind    selector.Reason
	at      time.Time // when it is due
	request *request  // or nil

	tries, attempts int // that have failed
}

// isGoingAway reports whether kind says that the server is about to stop.
func isGoingAway(kind selector.Reason) bool {
	return kind == selector.ReasonLameDuck || kind == selector.ReasonDraining
}

// agenda holds a session's reasons to move, and says which is due. It has no clock, lock or I/O.
type agenda []reason

// standing returns the standing reason of a kind, or nil. Lame duck mode and a draining
// record count as one kind, since either ends with the same move.
func (g agenda) standing(kind selector.Reason) *reason {
	for i, r := range g {
		if r.request == nil && (r.kind == kind || isGoingAway(r.kind) && isGoingAway(kind)) {
			return &g[i]
		}
	}
	return nil
}

// raise adds a standing reason. One that stands already keeps its time, so that news which
// is repeated neither delays a move nor cuts a pause short.
func (g *agenda) raise(kind selector.Reason, at time.Time) {
	if r := g.standing(kind); r == nil {
		*g = append(*g, reason{kind: kind, at: at})
	} else if kind == selector.ReasonLameDuck {
		r.kind = kind
	}
}

// withdraw removes a standing reason.
func (g *agenda) withdraw(kind selector.Reason) {
	*g = slices.DeleteFunc(*g, func(r reason) bool { return r.request == nil && r.kind == kind })
}

// withdrawAll removes the standing reasons. The requests stay, since each awaits an answer.
func (g *agenda) withdrawAll() {
	*g = slices.DeleteFunc(*g, func(r reason) bool { return r.request == nil })
}

// cancel removes a request, and reports whether it was still waiting.
func (g *agenda) cancel(req *request) bool {
	before := len(*g)
	*g = slices.DeleteFunc(*g, func(r reason) bool { return r.request == req })
	return len(*g) < before
}

// postpone records a failed try, unless its reason was withdrawn meanwhile.
func (g agenda) postpone(tried reason) {
	if r := g.standing(tried.kind); r != nil {
		r.at, r.tries, r.attempts = tried.at, tried.tries, tried.attempts
	}
}

// hurry brings forward the next try to leave a server that is going away. The first try
// keeps its time, which spreads a fleet.
func (g agenda) hurry(at time.Time) {
	if r := g.standing(selector.ReasonDraining); r != nil && r.tries > 0 && at.Before(r.at) {
		r.at = at
	}
}

// skipWindow makes the first try to leave a server in lame duck mode due. A pause after a
// failed try stays as it is.
func (g agenda) skipWindow(now time.Time) {
	if r := g.standing(selector.ReasonLameDuck); r != nil && r.tries == 0 {
		r.at = now
	}
}

// next returns the most urgent reason that is due or, if none is, the first that will be.
// It reports false for an empty agenda.
func (g agenda) next(now time.Time) (reason, bool) {
	if len(g) == 0 {
		return reason{}, false
	}
	return slices.MinFunc(g, func(a, b reason) int {
		if a.at.After(now) || b.at.After(now) {
			return a.at.Compare(b.at)
		}
		return slices.Index(urgency, a.kind) - slices.Index(urgency, b.kind)
	}), true
}

// retryPause returns the time between a failed move and the next try. A whole fleet fails at
// one moment, so each try, and each question to a registry, has a random part.
func retryPause(r reason, cfg *failover.Config) time.Duration {
	if r.kind == selector.ReasonUnhealthy {
		return backoff.Delay(r.tries, cfg.HealthEvery, max(cfg.HealthEvery, maxHealthRetry)) + backoff.Within(cfg.MoveWindow)
	}
	half := cfg.MoveWindow / 2
	return max(half, backoff.Delay(r.tries, cfg.MinBackoff, cfg.MaxBackoff/2)) + backoff.Within(half)
}

// nextRenewal returns when to look for a later JWT, or false if it is too late. That is
// whenever about half the time is gone, so a renewal is seen in good time, and a callback is
// asked only about twenty times.
func nextRenewal(now, expiry time.Time) (time.Time, bool) {
	left := expiry.Sub(now)
	lead := min(left/2, maxRenewalLead)
	return expiry.Add(-lead - backoff.Within(lead/2)), left > minRenewalLead
}
