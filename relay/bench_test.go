package relay_test

import (
	"bufio"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/relay"
)

// BenchmarkIdleConnection weighs heap and stacks for 500 idle connections
// through a relay, less the same number straight to the server. Before it
// falls idle, a used connection has carried a large message each way.
func BenchmarkIdleConnection(b *testing.B) {
	const conns = 500
	for name, traffic := range map[string]string{
		"fresh": "",
		"used":  "SUB a 1\r\nUNSUB 1 1\r\nPUB a 500000\r\n" + strings.Repeat("x", 500_000) + "\r\n",
	} {
		b.Run(name, func(b *testing.B) {
			weigh := func(addr string) int64 {
				before := memoryInUse()
				for range conns {
					conn, err := net.Dial("tcp", addr)
					require.NoError(b, err)
					b.Cleanup(func() { _ = conn.Close() })
					_, err = io.WriteString(conn, "CONNECT {\"verbose\":false}\r\n"+traffic+"PING\r\n")
					require.NoError(b, err)
					for line, r := "", bufio.NewReader(conn); line != "PONG\r\n"; {
						line, err = r.ReadString('\n')
						require.NoError(b, err)
					}
				}
				return memoryInUse() - before
			}
			var extra int64
			for b.Loop() {
				s := testbed.StartServer(b)
				r := listen(b, relay.Config{Upstream: inOrder(at(s.URL(), nil))})
				extra += weigh(r.Addr().String()) - weigh(s.HostPort())
			}
			b.ReportMetric(float64(extra)/float64(conns*b.N)/1024, "KiB/conn")
		})
	}
}

func memoryInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}
