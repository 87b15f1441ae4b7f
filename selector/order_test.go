package selector_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/lineup"
	"github.com/natscout/natscout/selector"
)

type sorting interface {
	selector.Selector
	Order(selector.Attempt) lineup.Lineup
}

func TestOrderIsThatOfPickingOneByOne(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		all := make([]selector.Candidate, 50)
		for i := range all {
			all[i].Server = discovery.Server{
				URL: fmt.Sprintf("nats://s%d:4222", i), Zone: fmt.Sprint(r.IntN(3)), Priority: r.IntN(3), Weight: r.IntN(5), Draining: r.IntN(5) == 0,
			}
			all[i].RTT = time.Duration(r.IntN(4)) * 10 * time.Millisecond
		}
		for _, s := range []selector.Selector{
			selector.Default(), selector.Ordered(), selector.RoundRobin(), selector.Rendezvous("key"),
			selector.PreferZone("1", selector.Filter(func(c selector.Candidate) bool { return c.Weight > 0 }, nil)),
			selector.PreferZone("1", selector.Nearest(nil)),
		} {
			a := selector.Attempt{Candidates: slices.Clone(all), Seed: seed + 1}
			order := s.(sorting).Order(a)
			require.False(t, order.Unknown)
			for _, i := range order.Indexes {
				got, err := s.Select(t.Context(), a)
				require.NoError(t, err)
				require.Equal(t, all[i].URL, got.URL, "seed %d, %T", seed, s)
				a.Candidates = slices.DeleteFunc(a.Candidates, func(c selector.Candidate) bool { return c.URL == got.URL })
			}
			_, err := s.Select(t.Context(), a)
			require.ErrorIs(t, err, selector.ErrExhausted)
		}
	}
}

func TestOrderIsUnknownAroundAUsersSelector(t *testing.T) {
	own := selector.Func(func(context.Context, selector.Attempt) (discovery.Server, error) { return discovery.Server{}, nil })
	order := selector.PreferZone("a", selector.Prefer(nil, own)).(sorting).Order(selector.Attempt{Candidates: make([]selector.Candidate, 1)})
	assert.True(t, order.Unknown)
}
