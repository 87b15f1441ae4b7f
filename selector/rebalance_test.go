package selector_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/selector"
)

const ms = time.Millisecond

// on turns a into the question whether to leave the named server.
func on(name string, a selector.Attempt) selector.Attempt {
	a.Reason, a.Current = selector.ReasonRebalance, server{URL: "nats://" + name + ":4222"}
	return a
}

// measured offers servers a, b and so on, with these round trips.
func measured(rtts ...time.Duration) selector.Attempt {
	servers := make([]server, len(rtts))
	for i := range servers {
		servers[i].Name = string(rune('a' + i))
	}
	a := attempt(servers...)
	for i, rtt := range rtts {
		a.Candidates[i].RTT = rtt
	}
	return a
}

func TestSeededDefault(t *testing.T) {
	const clients = 8000
	before := attempt(server{Name: "a"}, server{Name: "b", Weight: 3}, server{Name: "spare", Priority: 1})
	after := attempt(server{Name: "c", Weight: 4}, server{Name: "b", Weight: 3}, server{Name: "a"})
	shares, moved := map[string]int{}, 0
	for seed := range uint64(clients) {
		before.Seed, after.Seed = seed+1, seed+1
		home := pick(t, selector.Default(), before)
		shares[home]++
		require.Equal(t, home, pick(t, selector.Default(), on(home, before)))
		require.Equal(t, home, pick(t, selector.PreferZone("", nil), on(home, before)), "the seed passes through wrappers")
		if now := pick(t, selector.Default(), on(home, after)); now != home {
			require.Equal(t, "c", now)
			moved++
		}
	}
	assert.InEpsilon(t, clients/4, shares["a"], 0.05)
	assert.Zero(t, shares["spare"])
	assert.InEpsilon(t, clients/2, moved, 0.05)
}

func TestRebalanceKeepsCurrentOnATie(t *testing.T) {
	a, b, c := server{Name: "a"}, server{Name: "b"}, server{Name: "c"}
	for name, s := range builtIns() {
		if name == "Ordered" || name == "Rendezvous" {
			continue // they know no ties
		}
		t.Run(name, func(t *testing.T) {
			for range 50 {
				require.Equal(t, "b", pick(t, s, on("b", attempt(a, b, c))))
				require.Equal(t, "a", pick(t, s, on("b", attempt(server{Name: "b", Draining: true}, a))))
				require.Equal(t, "a", pick(t, s, on("b", attempt(a))))
			}
		})
	}
	assert.Equal(t, "a", pick(t, selector.Default(), on("b", attempt(a, server{Name: "b", Priority: 1}))))
	assert.Equal(t, "a", pick(t, selector.PreferZone("z", selector.Random()), on("b", attempt(b, server{Name: "a", Zone: "z"}))))
}

func TestNearest(t *testing.T) {
	s := selector.Nearest(selector.Ordered())
	assert.Equal(t, "cdba", round(t, s, measured(0, 30*ms, 2*ms, ms)))
	assert.Equal(t, "bca", round(t, s, measured(130*ms, 120*ms, 100*ms)))
	assert.Equal(t, "abc", round(t, s, measured(0, 0, 0)))

	draining := measured(ms, 50*ms, 0)
	draining.Candidates[0].Draining = true
	assert.Equal(t, "bca", round(t, s, draining))
	assert.Equal(t, "b", pick(t, s, on("a", draining)))

	assert.Equal(t, "b", pick(t, s, on("a", measured(20*ms, ms))), "a far server is left")
	assert.Equal(t, "a", pick(t, s, on("a", measured(4*ms, ms))), "one just outside the tolerance is not")
	assert.Equal(t, "b", pick(t, s, on("b", measured(ms, 0))), "nor one that missed a probe")

	var offers []int
	_, err := selector.Nearest(selector.Func(func(_ context.Context, a selector.Attempt) (server, error) {
		offers = append(offers, len(a.Candidates))
		return server{}, selector.ErrExhausted
	})).Select(t.Context(), measured(0, 40*ms, ms, 41*ms, 42*ms, 0))
	require.ErrorIs(t, err, selector.ErrExhausted)
	assert.Equal(t, []int{1, 3, 2}, offers)
}

func TestNearestIgnoresNoise(t *testing.T) {
	s, noise := selector.Nearest(nil), rand.New(rand.NewPCG(1, 2))
	sample := func(seed uint64) selector.Attempt {
		// The second server is right at the edge of the tolerance.
		a := measured(40*ms, 48*ms+time.Duration(noise.Int64N(int64(4*ms))), 90*ms)
		a.Seed = seed
		return a
	}
	homes := map[string]int{}
	for seed := uint64(1); seed <= 100; seed++ {
		home := pick(t, s, sample(seed))
		homes[home]++
		for range 50 {
			require.Equal(t, home, pick(t, s, on(home, sample(seed))))
		}
	}
	assert.Positive(t, homes["b"])
	assert.Zero(t, homes["c"])
}
