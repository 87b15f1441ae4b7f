package engine_test

import (
	"context"
	"fmt"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/link"
	"github.com/natscout/natscout/selector"
)

// BenchmarkDeadRound times one round over servers that all refuse. It opens no
// sockets, so that the engine's own growth shows.
func BenchmarkDeadRound(b *testing.B) {
	refuse := link.Network{NoLookup: true, Custom: func(context.Context, string) (net.Conn, error) { return nil, syscall.ECONNREFUSED }}
	for name, s := range map[string]selector.Selector{"built-in": selector.Default(), "own": selector.Func(selector.Default().Select)} {
		for _, size := range []int{100, 1000, 10_000} {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				urls := make([]string, size)
				for i := range urls {
					urls[i] = fmt.Sprint("127.0.0.1:", i+1)
				}
				e, err := engine.New(failover.Config{Backends: []discovery.Backend{static.New(urls...)}, Selector: s}, engine.Options{Network: refuse})
				require.NoError(b, err)
				defer e.Close()
				require.NoError(b, e.AwaitBackends(b.Context()))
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
