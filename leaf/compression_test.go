package leaf_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/leaf"
)

func hubCompression(mode string) testbed.Option {
	return func(o *server.Options) { o.LeafNode.Compression.Mode = mode }
}

// shrinks reports whether messages from one side to the other take under half their size on the link.
func shrinks(t *testing.T, link *testbed.Proxy, from, to *nats.Conn) bool {
	t.Helper()
	sub, err := to.SubscribeSync(nats.NewInbox())
	require.NoError(t, err)
	requireFlow(t, from, to) // The subscription has crossed by then.
	before, payload := link.Carried(), bytes.Repeat(testbed.JSONPayload(1), 30)
	require.NoError(t, from.Publish(sub.Subject, payload))
	msg, err := sub.NextMsg(testbed.Patience)
	require.NoError(t, err)
	require.Equal(t, payload, msg.Data)
	return link.Carried()-before < len(payload)/2
}

func TestCompressionIsNegotiated(t *testing.T) {
	t.Parallel()
	never := []time.Duration{time.Hour}
	for _, tc := range []struct {
		ours, hubs string
		thresholds []time.Duration
		delay      time.Duration
		s2, shrunk bool // S2 is agreed, and what the leaf node sends is smaller for it
	}{
		{ours: "", hubs: "", delay: 15 * time.Millisecond, s2: true, shrunk: true},
		{ours: "s2_auto", hubs: "", thresholds: never, s2: true},
		{ours: "s2_auto", hubs: "", thresholds: []time.Duration{0, time.Hour}, s2: true, shrunk: true},
		{ours: "Fast", hubs: "accept", s2: true, shrunk: true},
		{ours: "s2_better", hubs: "s2_fast", s2: true, shrunk: true},
		{ours: "s2_best", hubs: "s2_auto", s2: true, shrunk: true},
		{ours: "accept", hubs: "s2_auto", s2: true, shrunk: true},
		{ours: "accept", hubs: "s2_better", s2: true, shrunk: true},
		{ours: "accept", hubs: "accept"},
		{ours: "off", hubs: "s2_best"},
		{ours: "s2_best", hubs: "off"},
		{ours: "s2_best", hubs: "not supported"},
	} {
		t.Run(fmt.Sprintf("%q to %q %v", tc.ours, tc.hubs, tc.thresholds), func(t *testing.T) {
			t.Parallel()
			hub := startHub(t, nil, hubCompression(tc.hubs))
			link := testbed.StartProxy(t, hub.LeafHostPort())
			link.Delay(tc.delay)
			remote := to(at(link.URL()))
			remote.Compression = server.CompressionOpts{Mode: tc.ours, RTTThresholds: tc.thresholds}
			node := start(t, quiet(), remote)
			edge, centre := connect(t, node.ClientURL()), connect(t, hub.URL())
			requireFlow(t, centre, edge)
			assert.Equal(t, tc.shrunk, shrinks(t, link, edge, centre))
			assert.Equal(t, tc.s2, node.Snapshots()[0].Transport.S2)
		})
	}
}

func TestCompressionUnderTLS(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	hub := startHub(t, nil, testbed.LeafTLS(ca.ServerConfig()), hubCompression("s2_fast"))
	link := testbed.StartProxy(t, hub.LeafHostPort())
	remote := to(discovery.Server{URL: link.URL(), Settings: discovery.Settings{TLS: ca.ClientConfig()}})
	remote.Compression.Mode = "s2_fast"
	edge, centre := connect(t, start(t, quiet(), remote).ClientURL()), connect(t, hub.URL())
	assert.True(t, shrinks(t, link, edge, centre), "to the hub")
	assert.True(t, shrinks(t, link, centre, edge), "from the hub")
}

// S2 yields nothing until a whole block has come, which must not pass for silence.
func TestASlowBlockIsASignOfLife(t *testing.T) {
	t.Parallel()
	hub := startHub(t, nil, hubCompression("s2_fast"))
	link := testbed.StartProxy(t, hub.LeafHostPort())
	remote := to(at(link.URL()))
	remote.Upstream.DeadAfter = 2 * time.Second
	edge, centre := connect(t, start(t, quiet(), remote).ClientURL()), connect(t, hub.URL())
	sub, err := edge.SubscribeSync("large")
	require.NoError(t, err)
	requireFlow(t, centre, edge)

	link.Throttle(100 << 10)
	payload := make([]byte, 500<<10)
	_, _ = rand.Read(payload)
	require.NoError(t, centre.Publish("large", payload))
	msg, err := sub.NextMsg(testbed.Patience)
	require.NoError(t, err)
	assert.Equal(t, payload, msg.Data)
}

func TestBadCompressionIsRefused(t *testing.T) {
	t.Parallel()
	for want, opts := range map[string]server.CompressionOpts{
		`"gzip" is not`:   {Mode: "gzip"},
		"ascending order": {RTTThresholds: []time.Duration{2, 0, 1}},
		"one to four":     {RTTThresholds: []time.Duration{0, -1}},
		"four thresholds": {RTTThresholds: []time.Duration{1, 2, 3, 4, 5}},
	} {
		remote := to(at(testbed.DeadURL(t)))
		remote.Compression = opts
		_, err := leaf.Start(t.Context(), leaf.Config{Options: quiet(), Remotes: []leaf.Remote{remote}})
		assert.ErrorContains(t, err, want)
	}
}

func TestALoneNameLogsInAsUserOrToken(t *testing.T) {
	t.Parallel()
	for name, auth := range map[string]testbed.Option{"user": testbed.LeafUserPassword("edge", ""), "token": testbed.Token("edge")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub := startHub(t, nil, auth)
			for _, s := range []discovery.Server{
				at("nats://edge@" + hub.LeafHostPort()),
				{URL: hub.LeafURL(), Settings: discovery.Settings{Login: &discovery.Login{User: "edge"}}},
			} {
				node := start(t, quiet(), to(s))
				testbed.Eventually(t, func() bool { return node.Snapshots()[0].Connected }, "the hub did not accept %s", s.URL)
			}
		})
	}
}
