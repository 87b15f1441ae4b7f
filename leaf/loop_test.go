package leaf_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/leaf"
)

func startRecorded(t *testing.T, remotes ...leaf.Remote) (*leaf.Node, *recorder) {
	t.Helper()
	node, log := start(t, quiet(), remotes...), new(recorder)
	node.SetLogger(log, false, false)
	return node, log
}

func TestALinkThatTheOldHubStillHoldsIsNoLoop(t *testing.T) {
	t.Parallel()
	hubs := testbed.StartCluster(t, 2, testbed.LeafPort(t)).Servers()
	path := testbed.StartProxy(t, hubs[0].LeafHostPort())
	remote := to(at(path.URL()), at(hubs[1].LeafURL()))
	remote.Upstream.DeadAfter, remote.Upstream.MaxParallel = 2*time.Second, 2
	remote.Upstream.Gossip.Mode = infogossip.Off // It would lead around the frozen path.
	// The second hub comes up only once the first has the link.
	hubs[1].Stop()
	node, log := startRecorded(t, remote)
	testbed.Eventually(t, func() bool { return hubs[0].NumLeafNodes() == 1 })
	hubs[1].Restart()
	local, far := connect(t, node.ClientURL()), connect(t, hubs[1].URL())
	requireLinked(t, local, far)

	path.Freeze()
	testbed.Eventually(t, func() bool { return node.Snapshots()[0].Current.URL == hubs[1].LeafURL() })
	requireLinked(t, local, far)
	assert.Equal(t, 1, hubs[0].NumLeafNodes())
	assert.NotContains(t, log.String(), "Loop detected")
}

func TestTwoLinksToOneClusterAreALoop(t *testing.T) {
	t.Parallel()
	hubs := testbed.StartCluster(t, 2, testbed.LeafPort(t)).Servers()
	second := testbed.StartProxy(t, hubs[1].LeafHostPort())
	second.Freeze() // until the log is kept
	_, log := startRecorded(t, to(at(hubs[0].LeafURL())), to(at(second.URL())))
	second.Thaw()
	testbed.Eventually(t, func() bool { return strings.Contains(log.String(), "Loop detected") })
}

func TestALinkThatAReloadHasReplacedIsNoLoop(t *testing.T) {
	t.Parallel()
	hubs := testbed.StartCluster(t, 2, testbed.LeafPort(t)).Servers()
	path := testbed.StartProxy(t, hubs[0].LeafHostPort())
	node, log := startRecorded(t, to(at(path.URL())))
	local, far := connect(t, node.ClientURL()), connect(t, hubs[1].URL())
	requireLinked(t, local, far)

	path.Freeze() // so that the cluster goes on holding the old link
	require.NoError(t, node.ReloadConfig(t.Context(), leaf.Config{Options: quiet(), Remotes: []leaf.Remote{named("second", hubs[1])}}))
	testbed.Eventually(t, func() bool { return hubs[1].NumLeafNodes() == 1 })
	requireLinked(t, local, far)
	assert.Equal(t, 1, hubs[0].NumLeafNodes())
	assert.NotContains(t, log.String(), "Loop detected")
}
