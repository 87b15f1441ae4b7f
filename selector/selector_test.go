package selector_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/selector"
)

type server = discovery.Server

// attempt offers servers, each at a URL made from its name.
func attempt(servers ...server) selector.Attempt {
	a := selector.Attempt{Number: 1}
	for _, s := range servers {
		s.URL = "nats://" + s.Name + ":4222"
		a.Candidates = append(a.Candidates, selector.Candidate{Server: s})
	}
	return a
}

func fleet(n int) selector.Attempt {
	servers := make([]server, n)
	for i := range servers {
		servers[i] = server{Name: fmt.Sprintf("10.0.%d.%d", i/250, i%250), Zone: string(rune('a' + i%3))}
	}
	return attempt(servers...)
}

func pick(t *testing.T, s selector.Selector, a selector.Attempt) string {
	t.Helper()
	got, err := s.Select(t.Context(), a)
	require.NoError(t, err)
	return got.Name
}

// round returns the order in which s tries the candidates if all of them fail.
func round(t *testing.T, s selector.Selector, a selector.Attempt) (names string) {
	t.Helper()
	a.Candidates = slices.Clone(a.Candidates)
	for {
		got, err := s.Select(t.Context(), a)
		if err != nil {
			require.ErrorIs(t, err, selector.ErrExhausted)
			return names
		}
		names += got.Name
		a.Candidates = slices.DeleteFunc(a.Candidates, func(c selector.Candidate) bool { return c.Name == got.Name })
	}
}

func inZone(zone string) func(selector.Candidate) bool {
	return func(c selector.Candidate) bool { return c.Zone == zone }
}

func builtIns() map[string]selector.Selector {
	return map[string]selector.Selector{
		"Default":    selector.Default(),
		"Random":     selector.Random(),
		"RoundRobin": selector.RoundRobin(),
		"Ordered":    selector.Ordered(),
		"Rendezvous": selector.Rendezvous("key"),
		"Prefer":     selector.Prefer(inZone("a"), nil),
		"PreferZone": selector.PreferZone("a", nil),
		"Nearest":    selector.Nearest(nil),
		"Filter":     selector.Filter(func(c selector.Candidate) bool { return c.Zone != "c" }, nil),
	}
}

func TestEveryBuiltIn(t *testing.T) {
	for name, s := range builtIns() {
		t.Run(name, func(t *testing.T) {
			_, err := s.Select(t.Context(), selector.Attempt{})
			require.ErrorIs(t, err, selector.ErrExhausted)

			draining, healthy := server{Name: "d", Zone: "a", Weight: 1000, Draining: true}, server{Name: "h", Priority: 9}
			for range 20 {
				assert.Equal(t, "hd", round(t, s, attempt(draining, healthy)))
				assert.Equal(t, "hd", round(t, s, attempt(healthy, draining)))
			}

			a := fleet(10)
			var wg sync.WaitGroup
			for range 4 {
				wg.Go(func() {
					for range 100 {
						_, err := s.Select(t.Context(), a)
						assert.NoError(t, err)
					}
				})
			}
			wg.Wait()
			assert.Equal(t, fleet(10), a, "the attempt was changed")
		})
	}
}

func TestOrder(t *testing.T) {
	a := attempt(
		server{Name: "a", Zone: "x", Priority: 3, Draining: true},
		server{Name: "b", Zone: "y", Priority: math.MaxInt},
		server{Name: "c", Zone: "x", Priority: 1},
		server{Name: "d", Priority: math.MinInt},
		server{Name: "e", Zone: "y", Priority: 2, Draining: true},
		server{Name: "f", Zone: "x"},
	)
	last := selector.Func(func(_ context.Context, a selector.Attempt) (server, error) {
		slices.Reverse(a.Candidates)
		return a.Candidates[0].Server, nil
	})
	for name, tc := range map[string]struct {
		selector selector.Selector
		want     string
	}{
		"Default":               {selector.Default(), "dfcbea"},
		"Rendezvous":            {selector.Rendezvous("key"), "dfcbea"},
		"Ordered":               {selector.Ordered(), "bcdfae"},
		"RoundRobin":            {selector.RoundRobin(), "bcdfae"},
		"Prefer":                {selector.Prefer(inZone("x"), nil), "fcdbae"},
		"Prefer, no match":      {selector.Prefer(inZone("z"), nil), "dfcbea"},
		"Prefer, nil match":     {selector.Prefer(nil, nil), "dfcbea"},
		"Prefer, custom next":   {selector.Prefer(inZone("x"), last), "fcdbae"},
		"Prefer, next declines": {selector.Prefer(inZone("x"), selector.Filter(inZone("y"), nil)), "be"},
		"PreferZone":            {selector.PreferZone("y", selector.Ordered()), "bcdfea"},
		"PreferZone, nested":    {selector.PreferZone("y", selector.PreferZone("x", nil)), "bfcdea"},
		"PreferZone, empty":     {selector.PreferZone("", selector.Ordered()), "bcdfae"},
		"Filter":                {selector.Filter(inZone("x"), nil), "fca"},
		"Filter, none kept":     {selector.Filter(inZone("z"), nil), ""},
	} {
		assert.Equal(t, tc.want, round(t, tc.selector, a), name)
	}
}

func TestPreferPassesOnTheAttemptAndOtherErrors(t *testing.T) {
	a := fleet(3)
	a.Number, a.Reason = 7, selector.ReasonLost
	broken := errors.New("broken")
	var asked []selector.Attempt
	_, err := selector.PreferZone("b", selector.Func(func(_ context.Context, a selector.Attempt) (server, error) {
		asked = append(asked, a)
		return server{}, broken
	})).Select(t.Context(), a)

	require.ErrorIs(t, err, broken)
	assert.Equal(t, []selector.Attempt{{Number: 7, Reason: selector.ReasonLost, Candidates: a.Candidates[1:2]}}, asked)
}

func TestShares(t *testing.T) {
	weighted := attempt(server{Name: "a"}, server{Name: "b", Weight: 3}, server{Name: "c", Weight: -5}, server{Name: "d", Weight: 99, Priority: 1})
	huge := attempt(server{Name: "a", Weight: math.MaxInt}, server{Name: "b", Weight: math.MaxInt}, server{Name: "c", Weight: math.MaxInt / 2})
	byDefault := func(int) selector.Selector { return selector.Default() }
	byKey := func(i int) selector.Selector { return selector.Rendezvous(fmt.Sprint("client-", i)) }
	for name, tc := range map[string]struct {
		selector func(i int) selector.Selector
		attempt  selector.Attempt
		want     map[string]float64
	}{
		"Default":                  {byDefault, weighted, map[string]float64{"a": .2, "b": .6, "c": .2}},
		"Default, huge weights":    {byDefault, huge, map[string]float64{"a": .4, "b": .4, "c": .2}},
		"Rendezvous":               {byKey, weighted, map[string]float64{"a": .2, "b": .6, "c": .2}},
		"Rendezvous, huge weights": {byKey, huge, map[string]float64{"a": .4, "b": .4, "c": .2}},
		"Random": {
			func(int) selector.Selector { return selector.Random() }, weighted,
			map[string]float64{"a": .25, "b": .25, "c": .25, "d": .25},
		},
	} {
		const picks = 20_000 // 0.03 is then over eight standard deviations
		got := map[string]float64{}
		for i := range picks {
			got[pick(t, tc.selector(i), tc.attempt)] += 1.0 / picks
		}
		assert.InDeltaMapValues(t, tc.want, got, 0.03, name)
	}
}

func TestRoundRobinIsFairWhileOffersShrink(t *testing.T) {
	s, all := selector.RoundRobin(), attempt(server{Name: "a"}, server{Name: "b"}, server{Name: "c"}, server{Name: "d"})
	withoutA := selector.Attempt{Candidates: all.Candidates[1:]}
	var connected string
	for range 9 {
		name := pick(t, s, all)
		if name == "a" { // a is down
			name = pick(t, s, withoutA)
		}
		connected += name
	}
	assert.Equal(t, "bcdbcdbcd", connected)
}

func TestRoundRobinIsFairAcrossLists(t *testing.T) {
	s := selector.RoundRobin()
	one, other := attempt(server{Name: "a"}, server{Name: "b"}), attempt(server{Name: "x"}, server{Name: "y"})
	var got string
	for range 4 {
		got += pick(t, s, one) + pick(t, s, other)
	}
	assert.Equal(t, "axbyaxby", got)
}

func TestRoundRobinKeepsItsTurnsThroughChurn(t *testing.T) {
	s, steady := selector.RoundRobin(), attempt(server{Name: "a"}, server{Name: "b"}, server{Name: "c"})
	for i := range 5000 {
		pick(t, s, attempt(server{Name: fmt.Sprint("gone", i)}))
		require.Equal(t, steady.Candidates[i%3].Name, pick(t, s, steady))
	}
}

func TestRendezvousMovesOnlyWhatItMust(t *testing.T) {
	all, reversed := fleet(10), fleet(10)
	slices.Reverse(reversed.Candidates)
	gone, rest := all.Candidates[0].Name, selector.Attempt{Candidates: all.Candidates[1:]}
	moved := 0
	for i := range 2000 {
		s := selector.Rendezvous(fmt.Sprint(i))
		home := pick(t, s, all)
		require.Equal(t, home, pick(t, s, reversed))
		if home == gone {
			moved++
		} else {
			require.Equal(t, home, pick(t, s, rest))
		}
	}
	assert.InDelta(t, 200, moved, 50)
}

// Processes of different versions must agree on where a key belongs.
func TestRendezvousIsPinned(t *testing.T) {
	a := attempt(server{Name: "a"}, server{Name: "b", Weight: 2}, server{Name: "c"}, server{Name: "d"}, server{Name: "e"})
	assert.Equal(t, "cbaed", round(t, selector.Rendezvous("orders.eu.created"), a))
	assert.Equal(t, "cadeb", round(t, selector.Rendezvous(""), a))
}

// The engine calls a harmless selector with no deadline and on its own lists.
func TestOnlyPoliciesWithoutUserCodeAreHarmless(t *testing.T) {
	for name, s := range builtIns() {
		assert.Equal(t, name != "Prefer" && name != "Filter", bool(guard.IsHarmless(s)), name)
	}
	own := selector.Func(selector.Default().Select)
	for name, s := range map[string]selector.Selector{
		"own":               own,
		"embedding":         struct{ selector.Selector }{selector.Default()},
		"PreferZone of own": selector.PreferZone("a", own),
		"Nearest of Filter": selector.Nearest(selector.Filter(inZone("a"), nil)),
	} {
		assert.False(t, bool(guard.IsHarmless(s)), name)
	}
}

func TestTried(t *testing.T) {
	a := selector.Attempt{
		Failed:  []discovery.Failure{{Server: server{URL: "nats://a:4222"}}},
		Pending: []server{{URL: "nats://b:4222"}},
	}
	assert.True(t, a.Tried(server{URL: "tls://A"}))
	assert.True(t, a.Tried(server{URL: "b"}))
	assert.False(t, a.Tried(server{URL: "a:4223"}))
}

func TestCandidateJSON(t *testing.T) {
	got, err := json.Marshal(selector.Candidate{Server: server{URL: "nats://u:p@a"}, Failures: 2, LastErr: errors.New("refused")})
	require.NoError(t, err)
	assert.JSONEq(t, `{"server": {"url": "nats://xxxxx@a"}, "failures": 2, "last_error": "refused"}`, string(got))
}

// BenchmarkSelect picks among 1,000 candidates.
func BenchmarkSelect(b *testing.B) {
	a := fleet(1000)
	for name, s := range builtIns() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for ctx := b.Context(); b.Loop(); {
				if _, err := s.Select(ctx, a); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
