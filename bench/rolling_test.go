package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

const (
	// These two are a tenth of their defaults.
	gracePeriod = time.Second
	moveWindow  = 200 * time.Millisecond

	// settleTime is the pause between one node's restart and the next.
	settleTime        = 200 * time.Millisecond
	rebalanceInterval = time.Second
	fleetSize         = 300
)

// BenchmarkRollingRestart restarts three nodes under one client, each time the
// one that the client is on, while it exchanges numbered traffic with a peer.
// The peer is on a fourth node, which stays up and is hidden from the client.
func BenchmarkRollingRestart(b *testing.B) {
	compareAmong(b, []contender{
		{name: "ordinary", connect: natscoutWith(natsconn.Config{MoveWindow: moveWindow})},
		{name: "seamless", connect: natscoutWith(natsconn.Config{MoveWindow: moveWindow, Seamless: true})},
		{name: "tuned", connect: connectLeaving},
		{name: "default", connect: connectDefault},
	}, func(b *testing.B, c contender) {
		d := deploy(b)
		d.hidden = d.cluster.Add(func(o *server.Options) { o.Cluster.NoAdvertise = true })
		sums := map[string]int{}
		for b.Loop() {
			nc, peer := c.connect(b, d.target()), connectPlain(b, d.hidden.URL())
			b.Cleanup(nc.close)
			x := startExchange(b, nc.Conn, peer)
			for range 3 {
				time.Sleep(settleTime)
				d.restart(d.nodeOf(nc))
			}
			d.nodeOf(nc)
			time.Sleep(settleTime)
			x.finish()
			sums["lost-pubs"] += x.up.lost()
			sums["lost-deliveries"] += x.down.lost()
			sums["duplicates"] += x.up.duplicates() + x.down.duplicates() + x.requests.duplicates()
			sums["failed-reqs"] += int(x.failed.Load())
			sums["reconnects"] += int(nc.Stats().Reconnects)
			nc.close()
			peer.Close()
		}
		for unit, sum := range sums {
			b.ReportMetric(float64(sum)/float64(b.N), unit)
		}
	})
}

// BenchmarkRebalance restarts each of three nodes under 300 idle clients, and
// counts the clients on each node five rebalancing intervals later.
func BenchmarkRebalance(b *testing.B) {
	compareAmong(b, []contender{
		{name: "rebalance", connect: natscoutWith(natsconn.Config{MoveWindow: moveWindow, Rebalance: rebalanceInterval})},
		{name: "ordinary", connect: natscoutWith(natsconn.Config{MoveWindow: moveWindow})},
		{name: "tuned", connect: connectLeaving},
		{name: "default", connect: connectDefault},
	}, func(b *testing.B, c contender) {
		d := deploy(b)
		most, least := 0, fleetSize
		for b.Loop() {
			fleet := make([]client, fleetSize)
			for i := range fleet {
				fleet[i] = c.connect(b, d.target())
				b.Cleanup(fleet[i].close)
			}
			for _, node := range d.nodes() {
				time.Sleep(settleTime)
				d.restart(node)
			}
			time.Sleep(5 * rebalanceInterval)
			counts := map[*testbed.Server]int{}
			for _, nc := range fleet {
				counts[d.nodeOf(nc)]++
			}
			for _, node := range d.nodes() {
				most, least = max(most, counts[node]), min(least, counts[node])
			}
			for _, nc := range fleet {
				nc.close()
			}
		}
		mean := float64(fleetSize) / float64(len(d.nodes()))
		b.ReportMetric(float64(most)/mean, "max/mean")
		b.ReportMetric(float64(least)/mean, "min/mean")
	})
}

// deployment is a cluster of three, and an etcd that lists it.
type deployment struct {
	b        *testing.B
	cluster  *testbed.Cluster
	registry *registry
	hidden   *testbed.Server // if not nil, a further node that is never listed
}

func deploy(b *testing.B) *deployment {
	d := &deployment{b: b, registry: startRegistry(b)}
	d.cluster = testbed.StartCluster(b, 3, func(o *server.Options) {
		o.LameDuckGracePeriod, o.LameDuckDuration = gracePeriod, gracePeriod+200*time.Millisecond
	})
	d.registry.list(b, d.target().urls)
	return d
}

func (d *deployment) nodes() []*testbed.Server {
	return slices.DeleteFunc(d.cluster.Servers(), func(s *testbed.Server) bool { return s == d.hidden })
}

func (d *deployment) target() target {
	to := target{registry: d.registry}
	for _, node := range d.nodes() {
		to.urls = append(to.urls, node.URL())
	}
	return to
}

// nodeOf waits until nc is on a running, listed node, and returns that.
func (d *deployment) nodeOf(nc client) (node *testbed.Server) {
	testbed.Eventually(d.b, func() bool {
		node = d.cluster.ByID(nc.ConnectedServerId())
		return node != nil && node.Running()
	}, "the client did not recover")
	require.NotSame(d.b, d.hidden, node, "the client found the hidden node")
	return node
}

// restart lets a node run through lame duck mode, and then starts and lists its
// successor, on a new port.
func (d *deployment) restart(node *testbed.Server) {
	node.LameDuck()
	node.WaitForShutdown()
	d.cluster.Add()
	d.registry.list(d.b, d.target().urls)
}
