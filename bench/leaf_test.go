package bench

import (
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/leaf"
	"github.com/natscout/natscout/selector"
)

func leafScenarios() []scenario {
	all := []scenario{{name: "leaf failover", figures: []figure{{unit: "ms"}}, turns: 7, defaultTurns: 2, start: leafFailover}}
	for _, l := range []load{{name: "128 B", size: 128, deliver: true}, {name: "16 KiB", size: 16 << 10, deliver: true}} {
		all = append(all,
			scenario{name: "leaf throughput, to the hub, " + l.name, figures: throughput, turns: steadyTurns / 2, start: l.acrossLeaf(true)},
			scenario{name: "leaf throughput, from the hub, " + l.name, figures: throughput, turns: steadyTurns / 2, start: l.acrossLeaf(false)},
		)
	}
	carried := []figure{{unit: "KB on the link", paired: true}}
	return append(all,
		scenario{name: "leaf bytes, to the hub, 30 ms", figures: carried, turns: 5, start: bytesAcrossLeaf(true)},
		scenario{name: "leaf bytes, from the hub, 30 ms", figures: carried, turns: 5, start: bytesAcrossLeaf(false)},
	)
}

// bytesAcrossLeaf counts what 1,000 JSON messages, sent in a second, take on a TCP
// link with a round trip of 30 ms.
func bytesAcrossLeaf(up bool) func(*testing.T) trial {
	return func(*testing.T) trial {
		return func(t *testing.T, c contender, _ int) []float64 {
			hub := startLeafHub(t)
			link := testbed.StartProxy(t, hub.LeafHostPort())
			link.Delay(15 * time.Millisecond)
			pub, sub := connectPlain(t, c.startLeaf(t, link.URL())), connectPlain(t, hub.URL())
			if !up {
				pub, sub = sub, pub
			}
			orders, err := sub.SubscribeSync("orders")
			require.NoError(t, err)
			serveEmpty(t, sub, "ready")
			awaitAnswer(t, pub, "ready")
			time.Sleep(3 * time.Second) // A native server measures the round trip with its first PING.

			const count = 1000
			before, pace := link.Carried(), time.NewTicker(time.Second/count)
			defer pace.Stop()
			for i := range count {
				<-pace.C
				require.NoError(t, pub.Publish("orders", testbed.JSONPayload(i)))
			}
			for range count {
				_, err := orders.NextMsg(testbed.Patience)
				require.NoError(t, err)
			}
			return []float64{float64(link.Carried()-before) / 1000}
		}
	}
}

// startLeaf starts a leaf node that tries hubs in order.
func (c contender) startLeaf(t *testing.T, hubs ...string) (clientURL string) {
	if c.kind == kindNatscout {
		node, err := leaf.Start(t.Context(), leaf.Config{
			Options: &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true},
			Remotes: []leaf.Remote{{Upstream: failover.Config{Backends: []discovery.Backend{static.New(hubs...)}, Selector: selector.Ordered()}}},
		})
		require.NoError(t, err)
		t.Cleanup(node.Shutdown)
		return node.ClientURL()
	}

	remote := &server.RemoteLeafOpts{NoRandomize: true}
	for _, hub := range hubs {
		u, err := url.Parse(hub)
		require.NoError(t, err)
		remote.URLs = append(remote.URLs, u)
	}
	s := testbed.StartServer(t, func(o *server.Options) {
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{remote}
		if c.kind == kindTuned {
			o.LeafNode.ReconnectInterval, remote.Compression.Mode = 10*time.Millisecond, server.CompressionOff
		}
	})
	return s.URL()
}

func startLeafHub(t *testing.T) *testbed.Server {
	return testbed.StartServer(t, testbed.LeafPort(t), testbed.WebSocket(t))
}

// acrossLeaf sends batches over a ws link, up from a client of the leaf to a
// client of the hub, or down.
func (l load) acrossLeaf(up bool) func(*testing.T) trial {
	return func(t *testing.T) trial {
		hub := startLeafHub(t)
		return func(t *testing.T, c contender, _ int) []float64 {
			pub, sub := connectPlain(t, c.startLeaf(t, hub.WebSocketURL())), connectPlain(t, hub.URL())
			if !up {
				pub, sub = sub, pub
			}
			return l.pump(t, pub, sub).warm(t)
		}
	}
}

// leafFailover stops a leaf node's hub, when the next two in its list refuse
// connections. It times until the fourth has answered a request.
func leafFailover(t *testing.T) trial {
	healthy := startLeafHub(t)
	serveEmpty(t, connectPlain(t, healthy.URL()), "healthy")
	dead := func() string { return strings.Replace(testbed.DeadURL(t), "nats", "ws", 1) }
	others := []string{dead(), dead(), healthy.WebSocketURL()}
	return func(t *testing.T, c contender, _ int) []float64 {
		victim := startLeafHub(t)
		serveEmpty(t, connectPlain(t, victim.URL()), "victim")
		edge := c.startLeaf(t, append([]string{victim.WebSocketURL()}, others...)...)
		nc := connectPlain(t, edge)
		awaitAnswer(t, nc, "victim")

		var wg sync.WaitGroup
		defer wg.Wait()
		start := time.Now()
		wg.Go(victim.Stop)
		awaitAnswer(t, nc, "healthy")
		return []float64{millis(time.Since(start))}
	}
}
