package bench

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

const (
	steadyTurns = 30
	// renewEvery is how many turns a connection serves. One can be 5% faster or
	// slower than the next for its whole life.
	renewEvery = 5
)

func steadyScenarios() (all []scenario) {
	variants := map[transport][]contender{
		overTCP: {seamless},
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
			variants: variants[tr], turns: 2 * steadyTurns, start: tr.steady(roundTrips),
		})
	}
	return all
}

// sampler takes one sample on connections that outlast the trial.
type sampler func(t *testing.T) float64

// steady measures two of a contender's connections to one healthy server.
func (tr transport) steady(prepare func(t *testing.T, from, to *nats.Conn) sampler) func(*testing.T) trial {
	return func(t *testing.T) trial {
		// nats.go hangs up on a WebSocket frame of over 8 times max_payload, and a
		// server can put a whole batch in one.
		_, s := tr.start(t, testbed.NewCA(t), func(o *server.Options) { o.MaxPayload = batchBytes / 4 })
		return renewing(func(c contender) (sampler, func()) {
			to, opts := reach(c, s)
			a, b := c.connect(t, to, opts...), c.connect(t, to, opts...)
			return prepare(t, a.Conn, b.Conn), func() {
				a.close()
				b.close()
			}
		})
	}
}

// renewing makes a trial that opens a contender's connections anew every few turns.
func renewing(open func(contender) (sample sampler, stop func())) trial {
	samplers, stops := map[string]sampler{}, map[string]func(){}
	return func(t *testing.T, c contender, turn int) []float64 {
		if turn%renewEvery == 0 {
			if turn > 0 {
				stops[c.name]()
			}
			samplers[c.name], stops[c.name] = open(c)
			samplers[c.name](t) // lets buffers grow
		}
		return []float64{samplers[c.name](t)}
	}
}
