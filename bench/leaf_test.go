package bench

import (
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/leaf"
	"github.com/natscout/natscout/selector"
)

// leafStarter starts a leaf node that tries hubs in order, and is otherwise at
// its defaults. It returns the node's client URL and a function that stops it.
type leafStarter func(b *testing.B, hubs ...string) (clientURL string, stop func())

func startNatscoutLeaf(b *testing.B, hubs ...string) (string, func()) {
	node, err := leaf.Start(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true}, leaf.Remote{
		Upstream: failover.Config{Backends: []discovery.Backend{static.New(hubs...)}, Selector: selector.Ordered()},
	})
	require.NoError(b, err)
	b.Cleanup(node.Shutdown)
	return node.ClientURL(), node.Shutdown
}

func startNativeLeaf(b *testing.B, hubs ...string) (string, func()) {
	remote := &server.RemoteLeafOpts{NoRandomize: true}
	for _, hub := range hubs {
		u, err := url.Parse(hub)
		require.NoError(b, err)
		remote.URLs = append(remote.URLs, u)
	}
	s := testbed.StartServer(b, func(o *server.Options) { o.LeafNode.Remotes = []*server.RemoteLeafOpts{remote} })
	return s.URL(), s.Stop
}

func startLeafHub(b *testing.B) *testbed.Server {
	return testbed.StartServer(b, testbed.LeafPort(b), testbed.WebSocket(b))
}

func connectPlain(b *testing.B, url string) *nats.Conn {
	c := connectDefault(b, target{urls: []string{url}}, nats.NoReconnect())
	b.Cleanup(c.close)
	return c.Conn
}

// serveEmpty answers requests on subject.
func serveEmpty(b *testing.B, nc *nats.Conn, subject string) {
	_, err := nc.Subscribe(subject, func(m *nats.Msg) {
		_ = m.Respond(nil) // awaitAnswer asks again
	})
	require.NoError(b, err)
	require.NoError(b, nc.Flush())
}

func awaitAnswer(b *testing.B, nc *nats.Conn, subject string) {
	testbed.Eventually(b, func() bool {
		_, err := nc.Request(subject, nil, time.Second)
		return err == nil
	}, "no answer on %s", subject)
}

// BenchmarkLeafThroughput sends batches across a ws link, up from a client of
// the leaf to a client of the hub, or down. The two leaf nodes take turns.
func BenchmarkLeafThroughput(b *testing.B) {
	for _, l := range []leafLoad{
		{load{name: "up-128B", size: 128, subscribe: true}, true},
		{load{name: "up-16KiB", size: 16 << 10, subscribe: true}, true},
		{load{name: "down-128B", size: 128, subscribe: true}, false},
		{load{name: "down-16KiB", size: 16 << 10, subscribe: true}, false},
	} {
		b.Run(l.name, func(b *testing.B) {
			ours, theirs := l.across(b, startNatscoutLeaf), l.across(b, startNativeLeaf)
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
			theirs.report("native")
			slices.Sort(ratios)
			b.ReportMetric(ratios[len(ratios)/2], "ratio")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// leafLoad is a load in one direction of a link.
type leafLoad struct {
	load
	up bool
}

func (l leafLoad) across(b *testing.B, start leafStarter) *pump {
	hub := startLeafHub(b)
	edge, _ := start(b, hub.WebSocketURL())
	pub, sub := connectPlain(b, edge), connectPlain(b, hub.URL())
	if !l.up {
		pub, sub = sub, pub
	}
	p := &pump{load: l.load, b: b, pub: client{Conn: pub}, subject: "load"}
	p.delivered = receiveBatches(b, sub, p.subject, l.count())
	// Interest crosses in order, so the answer comes after that subscription.
	serveEmpty(b, sub, "ready")
	awaitAnswer(b, pub, "ready")
	p.batch() // lets buffers grow
	p.times, p.allocs = nil, 0
	return p
}

// BenchmarkLeafFailover stops a leaf node's hub, when the next two in its list
// refuse connections. It times until the fourth has answered a request.
func BenchmarkLeafFailover(b *testing.B) {
	for _, c := range []struct {
		name  string
		start leafStarter
	}{{"natscout", startNatscoutLeaf}, {"native", startNativeLeaf}} {
		b.Run(c.name, func(b *testing.B) {
			var times samples
			for b.Loop() {
				times = append(times, leafFailover(b, c.start))
			}
			reportMillis(b, times.median(), "failover")
			reportMillis(b, slices.Max(times), "max-failover")
			b.ReportMetric(0, "ns/op")
		})
	}
}

func leafFailover(b *testing.B, start leafStarter) time.Duration {
	victim, healthy := startLeafHub(b), startLeafHub(b)
	defer healthy.Stop()
	serveEmpty(b, connectPlain(b, victim.URL()), "victim")
	serveEmpty(b, connectPlain(b, healthy.URL()), "healthy")
	dead := func() string { return "ws" + testbed.DeadURL(b)[len("nats"):] }
	edge, stop := start(b, victim.WebSocketURL(), dead(), dead(), healthy.WebSocketURL())
	defer stop()
	nc := connectPlain(b, edge)
	awaitAnswer(b, nc, "victim")

	var wg sync.WaitGroup
	defer wg.Wait()
	began := time.Now()
	wg.Go(victim.Stop)
	awaitAnswer(b, nc, "healthy")
	return time.Since(began)
}
