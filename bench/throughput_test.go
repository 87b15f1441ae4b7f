package bench

import (
	"runtime"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// batchBytes is the payload of one trial. It is within what a server and a
// subscription will hold for a slow consumer, so no message is dropped.
const batchBytes = 32 << 20

// BenchmarkThroughput publishes batches through one healthy server. A batch
// ends when the server has it or, with pubsub, when a second connection of the
// same contender has received it.
func BenchmarkThroughput(b *testing.B) {
	for _, load := range []struct {
		name      string
		size      int
		subscribe bool
	}{
		{"pub-128B", 128, false},
		{"pub-16KiB", 16 << 10, false},
		{"pubsub-128B", 128, true},
		{"pubsub-16KiB", 16 << 10, true},
	} {
		b.Run(load.name, func(b *testing.B) {
			compare(b, func(b *testing.B, c contender) { benchThroughput(b, c, load.size, load.subscribe) })
		})
	}
}

func benchThroughput(b *testing.B, c contender, size int, subscribe bool) {
	to := target{urls: []string{testbed.StartServer(b).URL()}}
	payload, count := make([]byte, size), batchBytes/size
	pub := c.connect(b, to)
	defer pub.close()

	var delivered <-chan struct{}
	if subscribe {
		sub := c.connect(b, to)
		defer sub.close()
		delivered = receiveBatches(b, sub.Conn, count)
	}
	batch := func() time.Duration {
		start := time.Now()
		for range count {
			if err := pub.Publish("load", payload); err != nil {
				b.Fatal(err)
			}
		}
		require.NoError(b, pub.FlushTimeout(testbed.Patience))
		if subscribe {
			testbed.Receive(b, delivered)
		}
		return time.Since(start)
	}

	batch() // lets buffers grow
	var times samples
	before := allocations()
	for b.Loop() {
		times = append(times, batch())
	}
	b.ReportMetric(float64(allocations()-before)/float64(count*len(times)), "allocs/msg")
	b.ReportMetric(float64(count)/times.median().Seconds(), "msgs/s")
	b.ReportMetric(batchBytes/1e6/times.median().Seconds(), "MB/s")
	require.Zero(b, pub.Stats().Reconnects)
}

// receiveBatches subscribes, and signals after every count messages.
func receiveBatches(b *testing.B, nc *nats.Conn, count int) <-chan struct{} {
	delivered, received := make(chan struct{}, 1), 0
	_, err := nc.Subscribe("load", func(*nats.Msg) {
		if received++; received%count == 0 {
			delivered <- struct{}{}
		}
	})
	require.NoError(b, err)
	require.NoError(b, nc.Flush())
	return delivered
}

func allocations() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}
