package relay_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/relay"
)

func TestLameDuckModeForOneClientMovesOnlyItAndCountsAgainstNoServer(t *testing.T) {
	servers := testbed.StartCluster(t, 2).Servers()
	first, second := servers[0], servers[1]
	cfg := inOrder(at(first.URL(), nil), at(second.URL(), nil))
	cfg.MoveWindow, cfg.Cooldown = time.Millisecond, time.Hour
	moves := events[failover.Moved](&cfg)
	r := listen(t, relay.Config{Upstream: cfg})
	told := stock(t, r.URL())
	stock(t, r.URL())
	id, err := told.GetClientID()
	require.NoError(t, err)

	require.NoError(t, first.LDMClientByID(id))
	assert.Equal(t, second.URL(), testbed.Receive(t, moves).To.URL)
	testbed.Eventually(t, func() bool { return first.NumClients() == 1 })

	servedBy(t, stock(t, r.URL()), first)
	assert.Equal(t, 1, second.NumClients())
	assert.Empty(t, moves)
}

func TestASecondLameDuckNoticeEndsTheWaitForAMove(t *testing.T) {
	servers := testbed.StartCluster(t, 2).Servers()
	first, second := servers[0], servers[1]
	cfg := inOrder(at(first.URL(), nil), at(second.URL(), nil))
	cfg.MoveWindow = 100_000 * time.Hour
	moves := events[failover.Moved](&cfg)
	told := stock(t, listen(t, relay.Config{Upstream: cfg}).URL())
	id, err := told.GetClientID()
	require.NoError(t, err)

	require.NoError(t, first.LDMClientByID(id))
	servedBy(t, told, first)
	require.Empty(t, moves)
	require.NoError(t, first.LDMClientByID(id))
	assert.Equal(t, second.URL(), testbed.Receive(t, moves).To.URL)
}
