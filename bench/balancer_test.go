package bench

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natscouttest"
)

// lameDuckBehindBalancer takes the client's node through lame duck mode, when the
// client knows only a balancer in front of two. Its peer is on a third node.
func lameDuckBehindBalancer(*testing.T) trial {
	return func(t *testing.T, c contender, _ int) []float64 {
		cluster := natscouttest.NewCluster(t, natscouttest.Config{Options: func(o *server.Options) {
			o.Cluster.NoAdvertise = true
			testbed.LameDuckGrace(gracePeriod)(o)
		}})
		nodes := cluster.Servers()
		c.config.MoveWindow = moveWindow
		nc := c.connect(t, at(testbed.StartBalancer(t, nodes[0].URL(), nodes[1].URL()).URL()))
		x := startExchange(t, nc.Conn, connectPlain(t, nodes[2].URL()))
		time.Sleep(settleTime)
		nodeOf(t, cluster, nc.Conn).LameDuck()
		nodeOf(t, cluster, nc.Conn)
		time.Sleep(settleTime)
		return x.finish()
	}
}
