package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/switchover"
	"github.com/natscout/natscout/selector"
)

var errLeftList = errors.New("it left the list during its hold-down")

// rebalance asks the selector at intervals whether to move, until a ends.
func (a *activeLink) rebalance() {
	e := a.session.engine
	// A new Config can turn rebalancing off, and a later one on again.
	for every := e.cfg().Rebalance; backoff.Sleep(a.ctx, every*3/4+backoff.Within(every/2)); {
		every = cmp.Or(e.cfg().Rebalance, every)
		if e.cfg().Rebalance == 0 {
			continue
		}
		if a.reasonToMove() != "" {
			continue // It is leaving anyway.
		}
		chosen, err := a.find(a.ctx, a.newSearch(selector.ReasonRebalance), (*round).run)
		if err != nil || !e.outlastsHoldDown(a.ctx, chosen) {
			continue
		}
		// The lists may have changed meanwhile, so the selector is asked again. The
		// move reports its own failure.
		_ = a.move(context.Background(), a.newSearch(selector.ReasonRebalance), func(r *round, ctx context.Context) *dial.Link {
			l := r.run(ctx)
			if l != nil && e.keyOf(l.Server) != e.keyOf(chosen.Server) {
				_ = l.Close()
				return nil
			}
			return l
		})
	}
}

// peers returns the servers among which to rebalance: the best rank of the list,
// and the current server.
func peers(list catalog.List, current discovery.Server) []catalog.Entry {
	best, key := catalog.Refreshed, list.KeyOf(current)
	for _, e := range list.Entries {
		best = min(best, e.Rank)
	}
	entries := slices.DeleteFunc(slices.Clone(list.Entries), func(e catalog.Entry) bool {
		return e.Key != key && (e.Rank != best || e.Draining)
	})
	if _, listed := list.Find(key); !listed {
		entries = append(entries, catalog.Entry{Server: current, Key: key})
	}
	return entries
}

// outlastsHoldDown keeps l idle for the hold-down time, and then closes it. It
// reports whether the server stayed up and listed throughout, which sampling could
// not tell of one that flaps.
func (e *Engine) outlastsHoldDown(ctx context.Context, l *dial.Link) bool {
	key, start := e.keyOf(l.Server), time.Now()
	stream := switchover.New(l, switchover.Options{DeadAfter: e.cfg().DeadAfter}, nil)
	defer stream.Close()
	go stream.Idle()
	over := time.NewTimer(e.stats.holdDownFor(key))
	defer over.Stop()

	view := e.catalog().View()
	was, wasListed := view.Find(key)
	for {
		select {
		case <-over.C:
			info, authenticated := l.Info()
			now, _ := view.Find(key)
			return !now.Draining && (!authenticated || !info.LameDuckMode)
		case <-stream.Context().Done():
			e.stats.lost(key, stream.Err(), true, time.Since(start))
			return false
		case <-ctx.Done():
			return false
		case <-view.Changed:
		}
		view = e.catalog().View()
		if now, listed := view.Find(key); wasListed && (!listed || now.Rank > was.Rank || now.Draining) {
			e.stats.lost(key, errLeftList, true, time.Since(start))
			return false
		}
	}
}
