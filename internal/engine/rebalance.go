package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/selector"
)

// rebalance asks the selector at intervals whether to move, until t ends.
func (t *tenure) rebalance() {
	ctx, every := t.Context(), t.session.engine.cfg.Rebalance
	for backoff.Sleep(ctx, every*3/4+backoff.Within(every/2)) {
		if t.due() != "" {
			continue // it is leaving anyway
		}
		rival, err := t.find(ctx, t.newSearch(selector.ReasonRebalance), (*round).run)
		if err != nil || !rival.outlastsHoldDown(ctx) {
			continue
		}
		// The lists may have changed meanwhile, so the selector is asked again.
		_, _ = t.move(ctx, t.newSearch(selector.ReasonRebalance), func(r *round, ctx context.Context) *dial.Link {
			l := r.run(ctx)
			if l != nil && l.Server.Key() != rival.key {
				_ = l.Close()
				return nil
			}
			return l
		}) // it reports its own failure
	}
}

// rivals returns the best rank of the list, and t's own server.
func (t *tenure) rivals(list catalog.List) []catalog.Entry {
	best := catalog.Fallback
	if slices.ContainsFunc(list.Entries, func(e catalog.Entry) bool { return e.Rank == catalog.Listed }) {
		best = catalog.Listed
	}
	rivals := slices.DeleteFunc(slices.Clone(list.Entries), func(e catalog.Entry) bool {
		return e.Key != t.key && (e.Rank != best || e.Draining)
	})
	if _, listed := list.Find(t.key); !listed {
		rivals = append(rivals, catalog.Entry{Server: t.server, Key: t.key})
	}
	return rivals
}

// outlastsHoldDown keeps a tenure that has not begun idle for the hold-down
// time, and then closes it. It reports whether the server stayed up and listed
// throughout, which sampling could not tell of one that flaps.
func (t *tenure) outlastsHoldDown(ctx context.Context) bool {
	e := t.session.engine
	defer t.Close()
	go t.Idle()
	over := time.NewTimer(e.health.probation(t.key))
	defer over.Stop()

	view := e.catalog.View()
	was, wasListed := view.Find(t.key)
	for {
		select {
		case <-over.C:
			return t.due() == ""
		case <-t.Context().Done():
			return false
		case <-ctx.Done():
			return false
		case <-view.Changed:
		}
		view = e.catalog.View()
		if now, listed := view.Find(t.key); wasListed && (!listed || now.Rank > was.Rank || now.Draining) {
			t.Abort(errors.New("it left the list during its hold-down"))
		}
	}
}
