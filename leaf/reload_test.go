package leaf_test

import (
	"net"
	"net/url"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/leaf"
)

func named(id string, hub *testbed.Server) leaf.Remote {
	r := to(at(hub.LeafURL()))
	r.ID = id
	return r
}

// linkID waits for the hub's only leaf connection, and returns its ID.
func linkID(t *testing.T, hub *testbed.Server) uint64 {
	t.Helper()
	testbed.Eventually(t, func() bool { return hub.NumLeafNodes() == 1 })
	leafz, err := hub.Leafz(nil)
	require.NoError(t, err)
	require.Len(t, leafz.Leafs, 1)
	return leafz.Leafs[0].ID
}

func TestReloadConfigReplacesOnlyChangedRemotes(t *testing.T) {
	t.Parallel()
	a, b := startHub(t, nil), startHub(t, nil)
	node := start(t, quiet(), []leaf.Remote{}...)
	reload := func(remotes ...leaf.Remote) {
		require.NoError(t, node.ReloadConfig(t.Context(), leaf.Config{Options: quiet(), Remotes: remotes}))
		require.Len(t, node.Snapshots(), len(remotes))
	}
	reload(named("a", a))
	// A hub counts a link before the node has read the answer to its login.
	testbed.Eventually(t, func() bool { return node.Snapshot("a").Connected })
	kept := linkID(t, a)

	reload(named("b", b), named("a", a))
	first, oldRelay := linkID(t, b), node.RelayAddr()
	assert.Equal(t, a.LeafURL(), node.Snapshot("a").Current.URL)

	reload(named("b2", b), named("a", a))
	requireLinked(t, connect(t, node.ClientURL()), connect(t, b.URL()))
	assert.NotEqual(t, first, linkID(t, b))
	assert.Zero(t, node.Snapshot("b"))
	_, err := net.Dial("tcp", oldRelay)
	require.Error(t, err, "the old relay is closed")
	assert.Equal(t, kept, linkID(t, a))

	reload()
	testbed.Eventually(t, func() bool { return a.NumLeafNodes()+b.NumLeafNodes() == 0 })
	node.Shutdown()
	assert.ErrorContains(t, node.ReloadConfig(t.Context(), leaf.Config{}), "shut down")
}

func TestARefusedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	a, b := startHub(t, nil), startHub(t, nil)
	node := start(t, quiet(), named("a", a))
	kept := linkID(t, a)
	for want, spoil := range map[string]func(*leaf.Config){
		"remote 2: relay": func(c *leaf.Config) { c.Remotes = append(c.Remotes, leaf.Remote{}) },
		"the same ID":     func(c *leaf.Config) { c.Remotes = append(c.Remotes, c.Remotes[0]) },
		"NOBODY":          func(c *leaf.Config) { c.Remotes[0].LocalAccount = "NOBODY" },
		"ServerName":      func(c *leaf.Config) { c.Options.ServerName = "other" },
		"needs a restart": func(c *leaf.Config) { c.Options = withNative(b) },
	} {
		cfg := leaf.Config{Options: quiet(), Remotes: []leaf.Remote{named("b", b)}}
		spoil(&cfg)
		require.ErrorContains(t, node.ReloadConfig(t.Context(), cfg), want)
	}
	requireLinked(t, connect(t, node.ClientURL()), connect(t, a.URL()))
	assert.Equal(t, kept, linkID(t, a))
	assert.True(t, node.Snapshot("a").Connected)
	assert.Zero(t, b.NumLeafNodes())
}

func withNative(hub *testbed.Server) *server.Options {
	opts := quiet()
	opts.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{{Scheme: "nats", Host: hub.LeafHostPort()}}}}
	return opts
}

func TestTheLastNativeRemoteCanGoAndComeBack(t *testing.T) {
	t.Parallel()
	hub := startHub(t, nil)
	node := start(t, withNative(hub), []leaf.Remote{}...)
	linkID(t, hub)
	require.NoError(t, node.ReloadOptions(quiet()))
	testbed.Eventually(t, func() bool { return hub.NumLeafNodes() == 0 })
	require.NoError(t, node.ReloadOptions(withNative(hub)))
	linkID(t, hub)
}
