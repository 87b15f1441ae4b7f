package natsconn_test

import (
	"crypto/sha256"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// BenchmarkMove moves to and fro between two nodes, while a third publishes 5,000
// numbered and 5,000 identical messages a second. It counts what a plain and a
// queue subscription lose or get twice in a move.
func BenchmarkMove(b *testing.B) {
	for _, way := range []string{"overlap", "hand-over"} {
		cfg := natsconn.Config{NoOverlap: way == "hand-over"}
		b.Run(way+"/calm", func(b *testing.B) { benchMove(b, cfg, 0, 0) })
		b.Run(way+"/20ms-away", func(b *testing.B) { benchMove(b, cfg, 20*time.Millisecond, 0) })
		b.Run(way+"/cpu-saturated", func(b *testing.B) { benchMove(b, cfg, 0, 4) })
	}
}

func benchMove(b *testing.B, cfg natsconn.Config, delay time.Duration, hogs int) {
	nodes := testbed.StartCluster(b, 3).Servers()
	urls := []string{nodes[0].URL(), nodes[1].URL()}
	for i := 0; delay > 0 && i < len(urls); i++ {
		proxy := testbed.StartProxy(b, urls[i])
		proxy.Delay(delay)
		urls[i] = proxy.URL()
	}
	s, peer := newMoverWith(b, cfg, urls), stockConn(b, nodes[2].URL())
	plain, _ := collect(b, s.Conn.Conn, "numbered", "")
	queue, _ := collect(b, s.Conn.Conn, "numbered", "q")
	same, _ := collect(b, s.Conn.Conn, "same", "")
	reach(b, peer, s.Conn.Conn)

	sent, start := 0, time.Now()
	s.every(time.Millisecond, func(int) {
		for ; sent < int(time.Since(start).Seconds()*5000); sent++ {
			_ = peer.Publish("numbered", []byte(strconv.Itoa(sent))) // a failure shows as a loss
			_ = peer.Publish("same", nil)
		}
	})
	var (
		done atomic.Bool
		wg   sync.WaitGroup
	)
	for range hogs {
		wg.Go(func() {
			for block := make([]byte, 1<<10); !done.Load(); {
				sha256.Sum256(block)
			}
		})
	}

	fallbacks := 0
	for b.Loop() {
		if s.move().Fallback != nil {
			fallbacks++
		}
	}
	done.Store(true)
	wg.Wait()
	s.stop()
	reach(b, peer, s.Conn.Conn) // comes after all that was published
	arrived := make(chan struct{})
	require.NoError(b, s.Barrier(func() { close(arrived) }))
	testbed.Receive(b, arrived)

	moves := float64(b.N)
	for name, got := range map[string][]int{"plain": plain.all(), "queue": queue.all()} {
		distinct := map[int]bool{}
		for _, n := range got {
			distinct[n] = true
		}
		b.ReportMetric(float64(sent-len(distinct))/moves, name+"-lost")
		b.ReportMetric(float64(len(got)-len(distinct))/moves, name+"-repeated")
	}
	b.ReportMetric(float64(sent-len(same.all()))/moves, "identical-lost")
	b.ReportMetric(float64(fallbacks), "fallbacks")
}
