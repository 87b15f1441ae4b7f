package natsconn_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/selector"
)

// This follows the manual's steps for superclusters.
func TestAClientComesBackToItsOwnCluster(t *testing.T) {
	t.Parallel()
	home, other := testbed.StartSuperCluster(t, 2)
	var byPriority, byZone []discovery.Server
	for i, s := range slices.Concat(home.Nodes, other.Nodes) {
		byPriority = append(byPriority, discovery.Server{URL: s.URL(), Priority: i / len(home.Nodes)})
		byZone = append(byZone, discovery.Server{URL: s.URL(), Zone: s.ClusterName()})
	}
	const every = 100 * time.Millisecond
	listOf := func(servers []discovery.Server) []discovery.Backend {
		return []discovery.Backend{static.Servers(servers...)}
	}
	returning := []*natsconn.Conn{
		connect(t, natsconn.Config{Backends: listOf(byPriority), Rebalance: every, Cooldown: every}),
		connect(t, natsconn.Config{Backends: listOf(byZone), Selector: selector.PreferZone("east", nil), Rebalance: every, Cooldown: every}),
	}
	staying := connect(t, natsconn.Config{Backends: listOf(byPriority), Cooldown: every})
	awaitCluster := func(name string, clients ...*natsconn.Conn) {
		t.Helper()
		for i, c := range clients {
			testbed.Eventually(t, func() bool { return c.ConnectedClusterName() == name }, "client %d is not in the %s", i, name)
		}
	}
	all := slices.Concat(returning, []*natsconn.Conn{staying})
	awaitCluster("east", all...)

	for _, s := range home.Nodes {
		s.Stop()
	}
	awaitCluster("west", all...)
	for _, s := range home.Nodes {
		s.Restart()
	}
	awaitCluster("east", returning...)
	assert.Equal(t, "west", staying.ConnectedClusterName())
}
