package natsconn_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"

	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
)

// The test is not parallel: natscout waits longer for a server that has answered slowly,
// as all do while other tests load the process.
func TestAServerThatFreezesForGoodCostsTwoSecondsAtMost(t *testing.T) {
	// The cost is counted in messages, of which a busy machine sends fewer.
	const pause, twoSeconds = 20 * time.Millisecond, 100
	nodes := natscouttest.NewCluster(t, natscouttest.Config{}).Servers()
	urls, peer := []string{nodes[0].URL(), nodes[1].URL()}, stockConn(t, nodes[2].URL())
	start := func(connect func() *nats.Conn) map[string]*flow {
		both := connect()
		return map[string]*flow{
			"deliveries to a subscriber":          startFlow(t, peer, connect(), "", pause),
			"publishes of a publisher":            startFlow(t, connect(), peer, "", pause),
			"deliveries to a client that is both": startFlow(t, peer, both, "", pause),
			"publishes of a client that is both":  startFlow(t, both, peer, "", pause),
		}
	}
	// A write that meets the end of the link is reported to the error handler.
	onlyStale := nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { assert.ErrorIs(t, err, nats.ErrStaleConnection) })
	// Both give the server up after about the same time, which is twice what may be lost.
	ours := start(func() *nats.Conn {
		return newMoverWith(t, natsconn.Config{DeadAfter: 4 * time.Second}, urls, onlyStale).Conn.Conn
	})
	theirs := start(func() *nats.Conn {
		return natsGo.connect(t, urls, nats.PingInterval(time.Second), nats.MaxPingsOutstanding(4)).Conn
	})
	for _, f := range ours {
		f.awaitMore(t, 10)
	}

	nodes[0].Pause()
	defer nodes[0].Kill()
	for what, f := range ours {
		f.awaitMore(t, 10)
		harm, control := f.finish(t), theirs[what].finish(t)
		t.Logf("%s: natscout %+v, nats.go %+v", what, harm, control)
		assert.LessOrEqual(t, harm.Lost, twoSeconds, what)
		assert.Less(t, harm.Lost, control.Lost, what)
		assert.Zero(t, harm.Repeated, what)
		assert.Zero(t, harm.Reordered, what)
	}
}
