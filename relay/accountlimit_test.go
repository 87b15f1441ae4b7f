package relay_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/relay"
)

func TestAClientOfAFullAccountMovesByReconnecting(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 2, testbed.MaxAccountConnections(t, 2), func(o *server.Options) {
		o.LameDuckGracePeriod, o.LameDuckDuration = time.Minute, 2*time.Minute
	}).Servers()
	a, b := nodes[0], nodes[1]
	testbed.AwaitConnectionReports(t, a, b)
	var registry discoverytest.Backend
	registry.SetURLs(a.URL(), b.URL())
	cfg := inOrder()
	cfg.Backends, cfg.MoveWindow = []discovery.Backend{&registry}, 10*time.Millisecond
	moves := events[failover.Moved](&cfg)
	client, err := nats.Connect(listen(t, relay.Config{Upstream: cfg}).URL(), nats.ReconnectWait(200*time.Millisecond))
	require.NoError(t, err)
	defer client.Close()
	other := connect(t, a.URL(), nats.NoReconnect())
	testbed.AwaitAccountConnections(t, 2, a, b)

	registry.Set(discovery.Server{URL: a.URL(), Draining: true}, discovery.Server{URL: b.URL()})
	moved := testbed.Receive(t, moves)
	require.ErrorIs(t, moved.Fallback, nats.ErrMaxAccountConnectionsExceeded)
	assert.Equal(t, b.URL(), moved.To.URL)
	require.NoError(t, other.Flush())

	// The newest client is the one that b would close for a login too many.
	other.Close()
	testbed.AwaitAccountConnections(t, 1, a, b)
	other = connect(t, b.URL(), nats.NoReconnect())
	testbed.AwaitAccountConnections(t, 2, a, b)
	registry.SetURLs(a.URL(), b.URL())
	b.LameDuck()
	moved = testbed.Receive(t, moves)
	require.ErrorIs(t, moved.Fallback, nats.ErrMaxAccountConnectionsExceeded)
	assert.Equal(t, a.URL(), moved.To.URL)
	testbed.AwaitAccountConnections(t, 2, b)
	require.NoError(t, other.Flush())
	require.NoError(t, client.Flush())
}

// The client reconnects at once, and the relay knows it only when its search has begun.
func TestAClientOfAFullAccountMovesThoughThePeersHearLateOfItsClose(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartSplitCluster(t, 2, testbed.MaxAccountConnections(t, 1))
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	testbed.AwaitConnectionReports(t, a, b)
	var registry discoverytest.Backend
	registry.SetURLs(a.URL())
	cfg := inOrder()
	cfg.Backends, cfg.MoveWindow = []discovery.Backend{&registry}, 10*time.Millisecond
	moves := events[failover.Moved](&cfg)
	client := connect(t, listen(t, relay.Config{Upstream: cfg}).URL(), nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0))
	testbed.AwaitAccountConnections(t, 1, a, b)

	cluster.Lag(200 * time.Millisecond)
	registry.Set(discovery.Server{URL: a.URL(), Draining: true}, discovery.Server{URL: b.URL()})
	assert.Equal(t, b.URL(), testbed.Receive(t, moves).To.URL)
	require.NoError(t, client.Flush())
	assert.EqualValues(t, 1, client.Stats().Reconnects)
}
