package bench

import (
	"crypto/rand"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// batchBytes is the payload of one trial. It is within what a server and a
// subscription will hold for a slow consumer, so no message is dropped.
const batchBytes = 16 << 20

// BenchmarkThroughput publishes batches through one healthy server. A batch
// ends when the server has it or, with pubsub, when a second connection of the
// same contender has received it. natscout and nats.go take turns, since the
// machine's speed drifts by more than they differ. The seamless rows set
// Config.Seamless, and make no move.
func BenchmarkThroughput(b *testing.B) {
	for _, l := range []load{
		{name: "pub-128B", size: 128},
		{name: "pub-16KiB", size: 16 << 10},
		{name: "pubsub-128B", size: 128, subscribe: true},
		{name: "pubsub-97to160B", size: 160, spread: 63, subscribe: true},
		{name: "pubsub-16KiB", size: 16 << 10, subscribe: true},
	} {
		for _, mode := range []struct {
			name    string
			connect connector
		}{{"ordinary", connectNatscout}, {"seamless", natscoutWith(natsconn.Config{Seamless: true})}} {
			b.Run(l.name+"/"+mode.name, func(b *testing.B) {
				l.takeTurns(b, mode.connect, target{urls: []string{testbed.StartServer(b).URL()}})
			})
		}
	}
}

// takeTurns measures connect and nats.go on its defaults, a batch at a time.
func (l load) takeTurns(b *testing.B, connect connector, to target) {
	ours, theirs := l.start(b, connect, to), l.start(b, connectDefault, to)
	var ratios []float64
	for b.Loop() {
		var took, peerTook time.Duration
		if len(ratios)%2 == 0 {
			took, peerTook = ours.batch(), theirs.batch()
		} else {
			peerTook, took = theirs.batch(), ours.batch()
		}
		ratios = append(ratios, peerTook.Seconds()/took.Seconds())
	}
	ours.report("natscout")
	theirs.report("nats.go")
	slices.Sort(ratios)
	b.ReportMetric(ratios[len(ratios)/2], "ratio")
	b.ReportMetric(0, "ns/op")
}

// load is a kind of traffic.
type load struct {
	name      string
	size      int
	spread    int // each message is shorter than the last, by up to this
	subscribe bool
}

// pump is one contender under a load.
type pump struct {
	load
	b         *testing.B
	pub       client
	subject   string
	delivered <-chan struct{}
	times     samples
	allocs    uint64
}

func (l load) count() int { return batchBytes / l.size }

func (l load) start(b *testing.B, connect connector, to target) *pump {
	p := &pump{load: l, b: b, pub: connect(b, to), subject: "load." + rand.Text()[:6]}
	b.Cleanup(p.pub.close)
	if l.subscribe {
		sub := connect(b, to)
		b.Cleanup(sub.close)
		p.delivered = receiveBatches(b, sub.Conn, p.subject, l.count())
	}
	p.batch() // lets buffers grow
	p.times, p.allocs = nil, 0
	return p
}

func (p *pump) batch() time.Duration {
	payload := make([]byte, p.size)
	before, start := allocations(), time.Now()
	for i := range p.count() {
		if err := p.pub.Publish(p.subject, payload[i&p.spread:]); err != nil {
			p.b.Fatal(err)
		}
	}
	require.NoError(p.b, p.pub.FlushTimeout(testbed.Patience))
	if p.subscribe {
		testbed.Receive(p.b, p.delivered)
	}
	took := time.Since(start)
	p.times, p.allocs = append(p.times, took), p.allocs+allocations()-before
	return took
}

func (p *pump) report(name string) {
	require.Zero(p.b, p.pub.Stats().Reconnects)
	p.b.ReportMetric(float64(p.count())/p.times.median().Seconds(), name+"-msgs/s")
	p.b.ReportMetric(float64(p.allocs)/float64(p.count()*len(p.times)), name+"-allocs/msg")
}

// receiveBatches subscribes, and signals after every count messages.
func receiveBatches(b *testing.B, nc *nats.Conn, subject string, count int) <-chan struct{} {
	delivered, received := make(chan struct{}, 1), 0
	_, err := nc.Subscribe(subject, func(*nats.Msg) {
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
