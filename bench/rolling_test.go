package bench

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
)

const (
	// These two are a tenth of their defaults.
	gracePeriod = time.Second
	moveWindow  = 200 * time.Millisecond

	// settleTime is the pause between one node's restart and the next.
	settleTime        = 200 * time.Millisecond
	rebalanceInterval = time.Second
)

func restartScenarios() []scenario {
	return []scenario{
		{name: "rolling restart", variants: []contender{seamless}, turns: 3, start: rollingRestart, figures: exchangeFigures},
		{name: "lame duck behind a balancer", turns: 5, start: lameDuckBehindBalancer, figures: exchangeFigures},
		fleetScenario(300, gracePeriod, moveWindow, contender{name: "Rebalance 1 s", config: natsconn.Config{Rebalance: rebalanceInterval}}),
		// A fleet this large gets the default MoveWindow, and a grace period that outlasts it.
		fleetScenario(3000, 3*time.Second, 2*time.Second),
	}
}

// rollingRestart restarts three nodes under one client, each time the one that
// the client is on, while it exchanges numbered traffic with a peer. The peer
// is on a fourth node, which stays up and is hidden from the client.
func rollingRestart(t *testing.T) trial {
	d := deploy(t, natscouttest.Config{Options: testbed.LameDuckGrace(gracePeriod)})
	return func(t *testing.T, c contender, _ int) []float64 {
		c.config.MoveWindow = moveWindow
		nc := c.connect(t, d.registry.target(t, c, d.urls()))
		x := startExchange(t, nc.Conn, connectPlain(t, d.bystander))
		for range 3 {
			time.Sleep(settleTime)
			d.restart(t, nodeOf(t, d.Cluster, nc.Conn))
		}
		nodeOf(t, d.Cluster, nc.Conn)
		time.Sleep(settleTime)
		return x.finish()
	}
}

// fleetScenario restarts each of three nodes under idle clients, and counts the
// clients on each five rebalancing intervals later.
func fleetScenario(size int, grace, window time.Duration, variants ...contender) scenario {
	return scenario{
		name: fmt.Sprint(size, " clients through a restart"), turns: 3,
		variants: variants,
		figures: []figure{
			{unit: "fullest server over the mean"}, {unit: "clients left offline"}, {unit: "dials a client"},
			{unit: "peak accepts a second"}, {unit: "registry reads"},
		},
		// Both ends are in this process, and a moving client has two connections.
		cannotRun: lackOfFiles(4*size + 200),
		start: func(t *testing.T) trial {
			// natscouttest would put a proxy in the way of the accepts that are timed.
			r, cluster := startRegistry(t), testbed.StartCluster(t, 3, testbed.LameDuckGrace(grace), func(o *server.Options) {
				o.Cluster.ConnectRetries = 10 // or a route learnt by gossip gets one try, amid the fleet's dials
			})
			return func(t *testing.T, c contender, _ int) []float64 {
				c.config.MoveWindow = window
				return restartFleet(t, cluster, r, c, size)
			}
		},
	}
}

func restartFleet(t *testing.T, cluster *testbed.Cluster, r *registry, c contender, size int) []float64 {
	var dialer countingDialer
	if dialer.timeout = nats.DefaultTimeout; c.kind == kindTuned {
		dialer.timeout = tunedTimeout
	}
	to, fleet := r.target(t, c, cluster.URLs()), make([]client, size)
	for i := range fleet {
		// Hang-ups are expected here, and nats.go would print each.
		fleet[i] = c.connect(t, to, nats.SetCustomDialer(&dialer), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	}
	require.GreaterOrEqual(t, dialer.dials.Swap(0), int64(size), "dials are not counted")
	r.reads.Store(0)
	peak := watchAccepts(t, cluster)
	for _, node := range cluster.Servers() {
		time.Sleep(settleTime)
		node.StopGracefully()
		cluster.Add()
		r.list(t, cluster.URLs())
	}
	time.Sleep(5 * rebalanceInterval)

	counts, fullest, offline := map[string]int{}, 0, 0
	for _, nc := range fleet {
		if id := nc.ConnectedServerId(); id == "" {
			offline++
		} else {
			counts[id]++
			fullest = max(fullest, counts[id])
		}
	}
	return []float64{
		float64(fullest*len(cluster.Servers())) / float64(size), float64(offline),
		float64(dialer.dials.Load()) / float64(size), peak(), float64(r.reads.Load()),
	}
}

type countingDialer struct {
	dials   atomic.Int64
	timeout time.Duration
}

func (d *countingDialer) Dial(network, address string) (net.Conn, error) {
	d.dials.Add(1)
	return net.DialTimeout(network, address, d.timeout)
}

// watchAccepts counts the cluster's accepts over each tenth of a second until
// stop, which returns the highest rate.
func watchAccepts(t *testing.T, cluster *testbed.Cluster) (stop func() float64) {
	totals := map[*testbed.Server]uint64{}
	accepted := func() (n uint64) {
		for _, node := range cluster.Servers() {
			if v, err := node.Varz(nil); err == nil {
				n += v.TotalConnections - totals[node]
				totals[node] = v.TotalConnections
			}
		}
		return n
	}
	accepted()
	var (
		wg   sync.WaitGroup
		peak float64
	)
	done := make(chan struct{})
	wg.Go(func() {
		for last := time.Now(); ; last = time.Now() {
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
				peak = max(peak, float64(accepted())/time.Since(last).Seconds())
			}
		}
	})
	stop = sync.OnceValue(func() float64 {
		close(done)
		wg.Wait()
		return peak
	})
	t.Cleanup(func() { stop() })
	return stop
}

// deployment is a cluster of three, an etcd that lists it, and a bystander for the client's peer.
type deployment struct {
	*natscouttest.Cluster
	registry  *registry
	bystander string
}

func deploy(t *testing.T, cfg natscouttest.Config) *deployment {
	cluster := natscouttest.NewCluster(t, cfg)
	return &deployment{Cluster: cluster, registry: startRegistry(t), bystander: cluster.AddBystander()}
}

func (d *deployment) urls() []string { return strings.Split(d.URL(), ",") }

// restart lets a node run through its own lame duck mode, and then starts and lists it on a new port.
func (d *deployment) restart(t *testing.T, node *natscouttest.Server) {
	node.LameDuck()
	node.Replace()
	d.registry.list(t, d.urls())
}

// nodeOf waits until nc is on a running node other than a bystander, and returns that.
func nodeOf(t *testing.T, cluster *natscouttest.Cluster, nc *nats.Conn) *natscouttest.Server {
	nodes, i := cluster.Servers(), -1
	testbed.Eventually(t, func() bool {
		i = slices.IndexFunc(nodes, func(s *natscouttest.Server) bool {
			return s.Embedded().Running() && s.Embedded().ID() == nc.ConnectedServerId()
		})
		return i >= 0
	}, "the client is on none of the nodes")
	return nodes[i]
}
