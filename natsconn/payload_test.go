package natsconn_test

import (
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

func smallPayloads(o *server.Options) { o.MaxPayload = 1024 }

var large = []byte(strings.Repeat("0", 4<<10))

func TestMoveToASmallerMaxPayloadLosesNothingThatWasAccepted(t *testing.T) {
	cluster := testbed.StartCluster(t, 2)
	nodes := append(cluster.Servers(), cluster.Add(smallPayloads))
	s, peer := newMover(t, []string{nodes[0].URL(), nodes[2].URL()}), stockConn(t, nodes[1].URL())
	small, _ := collect(t, peer, "small", "")
	big, _ := collect(t, peer, "large", "")
	reach(t, s.Conn.Conn, peer)
	var accepted, refused atomic.Int64
	sent := s.every(100*time.Microsecond, func(n int) {
		if err := s.Publish("large", large); err == nil {
			accepted.Add(1)
		} else {
			assert.ErrorIs(t, err, nats.ErrMaxPayload)
			refused.Add(1)
		}
		assert.NoError(t, s.Publish("small", []byte(strconv.Itoa(n))))
	})
	s.move()
	testbed.Eventually(t, func() bool { return refused.Load() > 10 })
	s.stop()
	testbed.Eventually(t, func() bool { return len(small.all()) == int(sent.Load()) && len(big.all()) == int(accepted.Load()) })
	assert.Zero(t, s.Stats().Reconnects)
}

func TestLargeMessageFromAnOutageIsReportedAndCostsNoOther(t *testing.T) {
	t.Parallel()
	first, second := testbed.StartServer(t), testbed.StartServer(t, smallPayloads)
	door := testbed.StartProxy(t, second.URL())
	door.Freeze()
	errs := make(chan error, 4)
	s := newMover(t, []string{first.URL(), door.URL()}, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { errs <- err }))
	got, _ := collect(t, s.Conn.Conn, "own", "")
	require.NoError(t, s.Flush())
	first.Stop()
	testbed.Eventually(t, s.IsReconnecting)
	for _, data := range [][]byte{[]byte("1"), large, []byte("2")} {
		require.NoError(t, s.Publish("own", data))
	}
	door.Thaw()

	got.inOrder(t, 2)
	err := testbed.Receive(t, errs)
	require.ErrorIs(t, err, nats.ErrMaxPayload)
	require.ErrorContains(t, err, `4096 bytes on "own"`)
	assert.EqualValues(t, 1, s.Stats().Reconnects)
}
