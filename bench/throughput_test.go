package bench

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// A trial's batch ends at the first of these. It is within what a server and a
// subscription will hold for a slow consumer, so no message is dropped.
const (
	batchBytes    = 8 << 20
	batchMessages = 32 << 10
)

var throughput = []figure{{unit: "thousand messages a second", paired: true}}

// load is a kind of traffic.
type load struct {
	name    string
	size    int
	spread  int // each message is shorter than the last, by up to this
	deliver bool
}

// pump returns a function that publishes a batch and gives its rate. A batch
// ends when the server has it or, if the load delivers, when sub has.
func (l load) pump(t *testing.T, pub, sub *nats.Conn) sampler {
	subject, count, payload := "load."+rand.Text()[:6], min(batchBytes/l.size, batchMessages), make([]byte, l.size)
	delivered, received := make(chan struct{}, 1), 0
	if l.deliver {
		_, err := sub.Subscribe(subject, func(*nats.Msg) {
			if received++; received%count == 0 {
				delivered <- struct{}{}
			}
		})
		require.NoError(t, err)
		// Interest travels in order, so the answer comes after that subscription.
		serveEmpty(t, sub, subject+".ready")
		awaitAnswer(t, pub, subject+".ready")
	}
	return func(t *testing.T) float64 {
		start := time.Now()
		for i := range count {
			if err := pub.Publish(subject, payload[i&l.spread:]); err != nil {
				t.Fatal(err)
			}
		}
		require.NoError(t, pub.FlushTimeout(testbed.Patience))
		if l.deliver {
			testbed.Receive(t, delivered)
		}
		took := time.Since(start)
		require.Zero(t, pub.Stats().Reconnects)
		return float64(count) / millis(took)
	}
}

// roundTrips returns a function that gives the median of 200 requests from one
// connection to another, in microseconds.
func roundTrips(t *testing.T, asker, responder *nats.Conn) sampler {
	subject := nats.NewInbox()
	serveEmpty(t, responder, subject)
	return func(t *testing.T) float64 {
		times := make([]time.Duration, 200)
		for i := range times {
			start := time.Now()
			_, err := asker.Request(subject, nil, testbed.Patience)
			times[i] = time.Since(start)
			require.NoError(t, err)
		}
		return 1000 * millis(median(times))
	}
}
