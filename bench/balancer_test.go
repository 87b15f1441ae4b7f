package bench

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/internal/testbed"
)

// lameDuckBehindBalancer takes the client's node through lame duck mode, when the
// client knows only a balancer in front of two. Its peer is on a third node.
func lameDuckBehindBalancer(*testing.T) trial {
	return func(t *testing.T, c contender, _ int) []float64 {
		cluster := testbed.StartCluster(t, 3, testbed.NoAdvertise(), func(o *server.Options) {
			o.LameDuckGracePeriod, o.LameDuckDuration = gracePeriod, gracePeriod+200*time.Millisecond
		})
		nodes := cluster.Servers()
		c.config.MoveWindow = moveWindow
		nc := c.connect(t, at(testbed.StartBalancer(t, nodes[0].URL(), nodes[1].URL()).URL()))
		x := startExchange(t, nc.Conn, connectPlain(t, nodes[2].URL()))
		time.Sleep(settleTime)
		victim := cluster.ByID(nc.ConnectedServerId())
		victim.LameDuck()
		victim.WaitForShutdown()
		testbed.Eventually(t, func() bool { return nc.IsConnected() && nc.ConnectedServerId() != victim.ID() }, "the client did not recover")
		time.Sleep(settleTime)
		return x.finish()
	}
}
