package selector_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/selector"
)

func forSeeds(t *testing.T, check func(*testing.T, selector.Attempt, *rand.Rand)) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			a := selector.Attempt{Reason: selector.ReasonLost, Seed: r.Uint64() * (seed % 2)}
			for i := range 1 + r.IntN(25) {
				a.Candidates = append(a.Candidates, selector.Candidate{
					Server: discovery.Server{
						URL: fmt.Sprintf("nats://h%d:4222", i), Zone: string(rune('a' + r.IntN(3))), Draining: r.IntN(4) == 0,
						Priority: []int{math.MinInt, 0, 0, 1, math.MaxInt}[r.IntN(5)], Weight: []int{0, 1, 9, math.MaxInt}[r.IntN(4)],
					},
					RTT: time.Duration(r.IntN(4)) * 10 * time.Millisecond,
				})
			}
			check(t, a, r)
		})
	}
}

// exhaust returns a selector's picks, taking each off the offer as a round does.
func exhaust(t *testing.T, s selector.Selector, a selector.Attempt) (picks []discovery.Server) {
	for {
		offered := slices.Clone(a.Candidates)
		picked, err := s.Select(t.Context(), a)
		require.Equal(t, offered, a.Candidates, "the offer is left alone")
		if err != nil {
			require.ErrorIs(t, err, selector.ErrExhausted)
			return picks
		}
		i := slices.IndexFunc(offered, func(c selector.Candidate) bool { return c.URL == picked.URL })
		require.NotEqual(t, -1, i, "%s is not on offer", picked)
		picks, a.Candidates = append(picks, picked), slices.Delete(offered, i, i+1)
	}
}

func TestEveryPolicyPicksEachServerOnceAndByStanding(t *testing.T) {
	last := map[bool]int{true: 1}
	forSeeds(t, func(t *testing.T, a selector.Attempt, _ *rand.Rand) {
		for name, s := range builtIns() {
			standing := func(s discovery.Server) []int {
				switch name {
				case "Default", "Rendezvous", "Filter":
					return []int{last[s.Draining], s.Priority}
				case "Prefer", "PreferZone":
					return []int{last[s.Draining], last[s.Zone != "a"], s.Priority}
				}
				return []int{last[s.Draining]}
			}
			var want, got []string
			for _, c := range a.Candidates {
				if name != "Filter" || c.Zone != "c" {
					want = append(want, c.URL)
				}
			}
			picks := exhaust(t, s, a)
			for _, p := range picks {
				got = append(got, p.URL)
			}
			require.ElementsMatch(t, want, got, name)
			require.True(t, slices.IsSortedFunc(picks, func(x, y discovery.Server) int { return slices.Compare(standing(x), standing(y)) }), name)
		}
	})
}

func TestAKeyedChoiceDependsOnNoOtherServer(t *testing.T) {
	forSeeds(t, func(t *testing.T, a selector.Attempt, r *rand.Rand) {
		a.Seed |= 1
		for _, s := range []selector.Selector{selector.Default(), selector.Rendezvous("key"), selector.PreferZone("a", nil)} {
			fewer := a
			fewer.Candidates = slices.Clone(a.Candidates)
			r.Shuffle(len(a.Candidates), func(i, j int) { fewer.Candidates[i], fewer.Candidates[j] = fewer.Candidates[j], fewer.Candidates[i] })
			gone := fewer.Candidates[0].URL
			fewer.Candidates = fewer.Candidates[1:]

			want := slices.DeleteFunc(exhaust(t, s, a), func(s discovery.Server) bool { return s.URL == gone })
			require.Equal(t, fmt.Sprint(want), fmt.Sprint(exhaust(t, s, fewer)))
		}
	})
}

func TestRebalancingKeepsAFreshChoice(t *testing.T) {
	forSeeds(t, func(t *testing.T, a selector.Attempt, _ *rand.Rand) {
		for name, s := range builtIns() {
			if picks := exhaust(t, s, a); len(picks) > 0 {
				again := a
				again.Reason, again.Current = selector.ReasonRebalance, picks[0]
				picked, err := s.Select(t.Context(), again)
				require.NoError(t, err, name)
				require.Equal(t, picks[0], picked, name)
			}
		}
	})
}
