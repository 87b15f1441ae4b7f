package engine_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/selector"
)

func TestALongRoundPagesAUsersSelector(t *testing.T) {
	const size = 2000
	list := make([]discovery.Server, size)
	for i := range list {
		list[i] = discovery.Server{URL: fmt.Sprint("dead", i), Priority: -i / 10, Zone: fmt.Sprint(i / 500), Draining: i%7 == 0}
	}
	for name, want := range map[string]struct {
		keep  func(selector.Candidate) bool
		tried int
	}{
		"every server":         {func(selector.Candidate) bool { return true }, size},
		"whole pages declined": {func(c selector.Candidate) bool { return c.Zone != "1" }, size - 500},
	} {
		bubble(t, name, func(t *testing.T) {
			var (
				picked []discovery.Server
				policy = selector.Filter(want.keep, nil)
			)
			own := selector.Func(func(ctx context.Context, a selector.Attempt) (discovery.Server, error) {
				assert.Len(t, a.Failed, len(picked))
				if len(picked) >= 500 {
					assert.LessOrEqual(t, len(a.Candidates), 100)
					assert.True(t, a.Tried(picked[0]))
				} else {
					assert.Len(t, a.Candidates, size-len(picked))
				}
				s, err := policy.Select(ctx, a)
				if err == nil {
					picked = append(picked, s)
				}
				clear(a.Candidates) // its own copy
				return s, err
			})
			w := newWorld(t, failover.Config{Backends: []discovery.Backend{static.Servers(list...)}, Selector: own})
			failure := w.mustFail(1)
			if declined := size - want.tried; declined > 0 {
				assert.Equal(t, 1, strings.Count(failure.Error(), "selector declined"))
				require.ErrorContains(t, failure, fmt.Sprint("selector declined ", declined, " "))
			}

			assert.Len(t, slices.Compact(slices.Sorted(slices.Values(w.dialled()))), want.tried)
			assert.Len(t, picked, want.tried)
			last := map[bool]int{true: 1}
			assert.True(t, slices.IsSortedFunc(picked, func(a, b discovery.Server) int {
				return cmp.Or(last[a.Draining]-last[b.Draining], a.Priority-b.Priority)
			}), "priorities hold across pages")
		})
	}
}

// BenchmarkDeadRound times one round over servers that all refuse. It opens no
// sockets, so that the engine's own growth shows.
func BenchmarkDeadRound(b *testing.B) {
	refuse := dial.Network{NoLookup: true, Custom: func(context.Context, string) (net.Conn, error) { return nil, syscall.ECONNREFUSED }}
	for name, s := range map[string]selector.Selector{"built-in": selector.Default(), "own": selector.Func(selector.Default().Select)} {
		for _, size := range []int{100, 1000, 10_000} {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				urls := make([]string, size)
				for i := range urls {
					urls[i] = fmt.Sprint("127.0.0.1:", i+1)
				}
				e, err := engine.Start(b.Context(), failover.Config{Backends: []discovery.Backend{static.New(urls...)}, Selector: s}, engine.Options{Network: refuse})
				require.NoError(b, err)
				defer e.Close()
				for b.Loop() {
					_, err := e.Session(engine.Client{}).Connect(b.Context(), engine.Limits{Rounds: 1})
					var failed *failover.ConnectError
					require.ErrorAs(b, err, &failed)
					require.Len(b, failed.Attempts, size)
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*size), "µs/server")
			})
		}
	}
}
