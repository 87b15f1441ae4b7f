package engine_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/selector"
)

// policy is a selector with what it promises of a round.
type policy struct {
	name     string
	selector selector.Selector
	// standing sorts servers into the order of their attempts. It is nil for a
	// server that is never tried.
	standing func(discovery.Server) []int
}

func policies() []policy {
	last := map[bool]int{true: 1}
	byDraining := func(s discovery.Server) []int { return []int{last[s.Draining]} }
	byPriority := func(s discovery.Server) []int { return []int{last[s.Draining], s.Priority} }
	byZone := func(s discovery.Server) []int { return []int{last[s.Draining], last[s.Zone != "0"], s.Priority} }
	own := selector.Func(selector.Default().Select)
	return []policy{
		{"Default", selector.Default(), byPriority},
		{"Rendezvous", selector.Rendezvous("key"), byPriority},
		{"Random", selector.Random(), byDraining},
		{"RoundRobin", selector.RoundRobin(), byDraining},
		{"Nearest", selector.Nearest(nil), byPriority},
		{"Ordered", selector.Ordered(), func(s discovery.Server) []int { return []int{last[s.Draining], s.Weight} }},
		{"PreferZone", selector.PreferZone("0", nil), byZone},
		{"own", own, byPriority},
		{"PreferZone of own", selector.PreferZone("0", own), byZone},
		{"Filter", selector.Filter(func(c selector.Candidate) bool { return c.Zone != "2" }, nil), func(s discovery.Server) []int {
			if s.Zone == "2" {
				return nil
			}
			return byPriority(s)
		}},
	}
}

// randomList returns dead servers, of which a few are silent. Their weights
// grow with their places in the list.
func randomList(r *rand.Rand, size int) (list []discovery.Server) {
	for i := range size {
		kind := "dead"
		if r.IntN(10) == 0 {
			kind = "silent"
		}
		list = append(list, discovery.Server{
			URL: fmt.Sprint(kind, i), Zone: fmt.Sprint(r.IntN(3)), Priority: r.IntN(4), Weight: i, Draining: r.IntN(8) == 0,
		})
	}
	return list
}

func TestRoundsOverRandomLists(t *testing.T) {
	for seed := range uint64(12) {
		for _, p := range policies() {
			bubble(t, fmt.Sprint("seed ", seed, " ", p.name), func(t *testing.T) {
				r := rand.New(rand.NewPCG(seed, 0))
				size := 1 + r.IntN(40)
				if seed%3 == 0 {
					size = 200 + r.IntN(300)
				}
				list, parallel := randomList(r, size), []int{1, 4, 16, 1}[seed%4]
				if seed >= 6 {
					list[r.IntN(size)].URL = "up"
				}
				checkRound(t, p, list, parallel)
			})
		}
	}
}

func checkRound(t *testing.T, p policy, list []discovery.Server, parallel int) {
	const timeout = time.Second
	untried := map[string][]int{}
	for _, s := range list {
		if standing := p.standing(s); standing != nil {
			untried[s.URL] = standing
		}
	}
	standings := maps.Clone(untried)
	w := newWorld(t, failover.Config{
		Backends: []discovery.Backend{static.Servers(list...), static.Servers(list[:len(list)/2]...)},
		Selector: p.selector, MaxParallel: parallel, Timeout: timeout,
	})
	host, err := w.connect(1)

	// Attempts that start together may dial in any order.
	dials := w.dials.all()
	if parallel > 1 {
		slices.SortStableFunc(dials, func(a, b dialRecord) int {
			return cmp.Or(cmp.Compare(a.at, b.at), slices.Compare(standings[a.host], standings[b.host]))
		})
	}
	var waiting []dialRecord
	for i, d := range dials {
		require.Contains(t, untried, d.host, "tried twice, or filtered out")
		delete(untried, d.host)
		if i > 0 {
			require.LessOrEqual(t, slices.Compare(standings[dials[i-1].host], standings[d.host]), 0, "%s before %s", dials[i-1].host, d.host)
		}
		if d.host[0] == 's' {
			waiting = append(slices.DeleteFunc(waiting, func(old dialRecord) bool { return old.at+timeout <= d.at }), d)
			require.LessOrEqual(t, len(waiting), parallel)
		}
	}

	if standings["up"] != nil {
		require.NoError(t, err)
		require.Equal(t, "up", host)
		for skipped, standing := range untried {
			require.True(t, parallel > 1 || slices.Compare(standing, standings["up"]) >= 0, "%s was passed over", skipped)
		}
		return
	}
	var failed *failover.ConnectError
	require.ErrorAs(t, err, &failed)
	require.Empty(t, untried)
	require.Len(t, failed.Attempts, len(standings))
}
