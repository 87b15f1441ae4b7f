package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/natscout/natscout/selector"
)

func TestWhichReasonIsDue(t *testing.T) {
	const (
		lameDuck, draining = selector.ReasonLameDuck, selector.ReasonDraining
		unhealthy, renewal = selector.ReasonUnhealthy, selector.ReasonRenewal
		requested          = selector.ReasonRequested
		now                = 10
	)
	type step func(*agenda)
	second := func(n int64) time.Time { return time.Unix(n, 0) }
	raise := func(kind selector.Reason, at int64) step { return func(g *agenda) { g.raise(kind, second(at)) } }
	withdraw := func(kind selector.Reason) step { return func(g *agenda) { g.withdraw(kind) } }
	fail := func(kind selector.Reason, retry int64) step {
		return func(g *agenda) { g.postpone(reason{kind: kind, at: second(retry), tries: 1}) }
	}
	hurry := func(at int64) step { return func(g *agenda) { g.hurry(second(at)) } }
	skipWindow := func(g *agenda) { g.skipWindow(second(now)) }
	req := new(request)
	ask := func(kind selector.Reason) step {
		return func(g *agenda) { *g = append(*g, reason{kind: kind, at: second(0), request: req}) }
	}
	cancel := func(g *agenda) { g.cancel(req) }

	for name, tc := range map[string]struct {
		steps []step
		kind  selector.Reason // "" for none
		at    int64
	}{
		"nothing":                                  {},
		"the earliest, while none is due":          {[]step{raise(lameDuck, 12), raise(renewal, 11)}, renewal, 11},
		"one that is due before a more urgent one": {[]step{raise(lameDuck, 11), raise(unhealthy, now)}, unhealthy, now},
		"the most urgent of those that are due":    {[]step{raise(unhealthy, 1), raise(draining, 9), raise(renewal, 2)}, draining, 9},
		"the program's request comes first":        {[]step{raise(lameDuck, 1), ask(requested)}, requested, 0},
		"rebalancing comes last":                   {[]step{ask(selector.ReasonRebalance), raise(unhealthy, 9)}, unhealthy, 9},
		"repeated news keeps its time":             {[]step{raise(lameDuck, 12), raise(lameDuck, 11), raise(lameDuck, 13)}, lameDuck, 12},
		"lame duck takes the place of draining":    {[]step{raise(draining, 11), raise(lameDuck, 12)}, lameDuck, 11},
		"draining does not replace lame duck":      {[]step{raise(lameDuck, 12), raise(draining, 11), withdraw(draining)}, lameDuck, 12},
		"a failed try waits":                       {[]step{raise(unhealthy, 1), fail(unhealthy, 20), raise(unhealthy, 9)}, unhealthy, 20},
		"a failed try lets others go first":        {[]step{raise(lameDuck, 1), raise(renewal, 2), fail(lameDuck, 20)}, renewal, 2},
		"lame duck that came during a try waits":   {[]step{raise(draining, 1), raise(lameDuck, 2), fail(draining, 20)}, lameDuck, 20},
		"withdrawn during its try":                 {steps: []step{raise(unhealthy, 1), withdraw(unhealthy), fail(unhealthy, 20)}},
		"a new list hurries a retry":               {[]step{raise(lameDuck, 1), fail(lameDuck, 20), hurry(11), hurry(12)}, lameDuck, 11},
		"a new list does not hurry a first try":    {[]step{raise(draining, 12), hurry(11)}, draining, 12},
		"a new list does not hurry a sick server":  {[]step{raise(unhealthy, 1), fail(unhealthy, 20), hurry(11)}, unhealthy, 20},
		"a second notice ends the window":          {[]step{raise(lameDuck, 12), skipWindow}, lameDuck, now},
		"a second notice does not end a pause":     {[]step{raise(lameDuck, 1), fail(lameDuck, 20), skipWindow}, lameDuck, 20},
		"a request is not withdrawn":               {[]step{ask(unhealthy), raise(lameDuck, 1), withdraw(unhealthy), (*agenda).withdrawAll}, unhealthy, 0},
		"a cancelled request":                      {[]step{ask(requested), raise(renewal, 30), cancel}, renewal, 30},
	} {
		var g agenda
		for _, do := range tc.steps {
			do(&g)
		}
		r, ok := g.next(second(now))
		if assert.Equal(t, tc.kind != "", ok, name) && ok {
			assert.Equal(t, tc.kind, r.kind, name)
			assert.Equal(t, second(tc.at), r.at, name)
		}
	}
}

func TestALoginIsLookedAtOftenEnoughAndNotMuchMore(t *testing.T) {
	expiry := time.Unix(1e9, 0)
	var looks []time.Time
	for at, ok := nextRenewal(expiry.Add(-24*time.Hour), expiry); ok; at, ok = nextRenewal(at, expiry) {
		looks = append(looks, at)
	}
	assert.WithinRange(t, looks[0], expiry.Add(-15*time.Minute), expiry.Add(-10*time.Minute))
	assert.WithinRange(t, looks[len(looks)-1], expiry.Add(-minRenewalLead), expiry.Add(-minRenewalLead/2))
	assert.LessOrEqual(t, len(looks), 33)
}
