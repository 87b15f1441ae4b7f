package bench

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

const steadyTurns = 150

func steadyScenarios() (all []scenario) {
	variants := map[transport][]contender{
		overWebSocket: {{name: "NoMasking", config: natsconn.Config{
			Defaults: discovery.Settings{WebSocket: &discovery.WebSocket{NoMasking: true}},
		}}},
	}
	for _, tr := range []transport{overTCP, overTLS, overWebSocket} {
		loads := []load{
			{name: "128 B published", size: 128},
			{name: "16 KiB published", size: 16 << 10},
			{name: "128 B delivered", size: 128, deliver: true},
			{name: "16 KiB delivered", size: 16 << 10, deliver: true},
		}
		if tr == overTCP {
			loads = append(loads, load{name: "97 to 160 B delivered", size: 160, spread: 63, deliver: true})
		}
		for _, l := range loads {
			all = append(all, scenario{
				name: fmt.Sprintf("throughput, %s, %s", tr, l.name), figures: throughput,
				variants: variants[tr], turns: steadyTurns, start: tr.steady(l.pump),
			})
		}
		all = append(all, scenario{
			name: fmt.Sprint("round trip, ", tr), figures: []figure{{unit: "µs", paired: true}},
			variants: variants[tr], turns: steadyTurns, start: tr.steady(roundTrips),
		})
	}
	return all
}

// preparer sets up the traffic between two connections.
type preparer func(t *testing.T, from, to *nats.Conn) sampler

// sampler takes one sample on open connections.
type sampler func(t *testing.T) float64

// warm takes a sample after one that lets buffers grow. Each starts from a
// collected heap, or it would pay for the garbage of the trial before.
func (sample sampler) warm(t *testing.T) []float64 {
	sample(t)
	runtime.GC()
	return []float64{sample(t)}
}

// steady measures two of a contender's connections to one healthy server. Each
// trial has new ones, since one can be 5% off for its whole life.
func (tr transport) steady(prepare preparer) func(*testing.T) trial {
	return func(t *testing.T) trial {
		// nats.go hangs up on a WebSocket frame of over 8 times max_payload, and a
		// server can put a whole batch in one.
		_, s := tr.start(t, testbed.NewCA(t), func(o *server.Options) { o.MaxPayload = batchBytes / 4 })
		return func(t *testing.T, c contender, _ int) []float64 {
			to, opts := reach(c, s)
			return prepare(t, c.connect(t, to, opts...).Conn, c.connect(t, to, opts...).Conn).warm(t)
		}
	}
}
