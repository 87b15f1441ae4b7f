package engine

import (
	"context"
	"time"

	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/selector"
)

const (
	// The login is looked at no earlier than maxRenewalLead before it expires, and
	// no later than minRenewalLead.
	maxRenewalLead = 10 * time.Minute
	minRenewalLead = 100 * time.Millisecond
)

// awaitRenewal moves the client before its server drops it for an expired JWT, if
// there is a later JWT by then. It looks whenever about half the time is gone, so a
// renewal is seen in good time, and a callback is asked only a dozen times.
func (a *activeLink) awaitRenewal() {
	expiry := a.link.LoginExpiry()
	for left := time.Until(expiry); left > minRenewalLead; left = time.Until(expiry) {
		lead := min(left/2, maxRenewalLead)
		if !backoff.Sleep(a.ctx, left-lead-backoff.Within(lead/2)) {
			return
		}
		if a.session.engine.cfg().NoAutoMove || !a.link.LoginIsRenewed(a.ctx) {
			continue
		}
		// Any server will do, this one too. The move reports its own failure.
		q := &search{client: a.client, reason: selector.ReasonRenewal, since: time.Now()}
		if err := a.move(context.Background(), q, (*round).run); err == nil {
			return
		}
	}
}
