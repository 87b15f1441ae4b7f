package engine_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/selector"
)

func connect(t *testing.T, cfg failover.Config, opts ...nats.Option) *natsconn.Conn {
	t.Helper()
	c, err := natsconn.Connect(t.Context(), cfg, opts...)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func awaitGossip(t *testing.T, c *natsconn.Conn, urls ...string) {
	t.Helper()
	slices.Sort(urls)
	testbed.Eventually(t, func() bool { return slices.Equal(urls, slices.Sorted(slices.Values(c.DiscoveredServers()))) }, urls)
}

func awaitServer(t *testing.T, c *natsconn.Conn, s *testbed.Server) {
	t.Helper()
	testbed.Eventually(t, func() bool { return c.ConnectedServerId() == s.ID() })
}

func TestGossipFollowsJoinsAndLeaves(t *testing.T) {
	cluster := testbed.StartCluster(t, 2, testbed.UserPassword("app", "secret"))
	seed, second := cluster.Servers()[0], cluster.Servers()[1]
	discovered := make(chan struct{}, 8)
	c := connect(t, failover.Config{
		Backends: []discovery.Backend{static.Servers(discovery.Server{URL: "app:secret@" + seed.HostPort(), Zone: "z"})},
	}, nats.DiscoveredServersHandler(func(*nats.Conn) { discovered <- struct{}{} }))
	awaitGossip(t, c, second.URL())
	require.Empty(t, discovered, "the first INFO is no news")

	third := cluster.Add()
	awaitGossip(t, c, second.URL(), third.URL())
	testbed.Receive(t, discovered)
	second.Stop()
	awaitGossip(t, c, third.URL())
	testbed.Eventually(t, func() bool { return third.NumRemotes() == 1 }, "or it would announce the second anew")

	seed.Stop()
	awaitServer(t, c, third) // with the seed's login
	require.Equal(t, infogossip.Source, c.Snapshot().Current.Source)
	require.Empty(t, c.Snapshot().Current.Zone)
	require.Empty(t, discovered, "a leave is no news")
}

func TestGossipThatComesInMidMoveStands(t *testing.T) {
	cluster := testbed.StartCluster(t, 2)
	nodes := cluster.Servers()
	old := testbed.StartProxy(t, nodes[0].URL())
	e, err := engine.Start(t.Context(), failover.Config{
		Backends: []discovery.Backend{static.New(old.URL(), nodes[1].URL())}, Selector: selector.Ordered(), MaxParallel: 1,
	}, engine.Options{})
	require.NoError(t, err)
	defer e.Close()
	session := e.Session(engine.Client{})
	stream, err := session.Connect(t.Context(), engine.Limits{})
	require.NoError(t, err)
	go func() { _, _ = io.Copy(io.Discard, stream) }()

	old.Freeze()
	subscriptions := nodes[1].NumSubscriptions()
	moved := make(chan error, 1)
	go func() { moved <- session.Move(t.Context()) }()
	testbed.Eventually(t, func() bool { return nodes[1].NumSubscriptions() > subscriptions }, "the move has begun")
	third := cluster.Add()
	old.Thaw()
	require.NoError(t, testbed.Receive(t, moved))
	require.True(t, slices.ContainsFunc(e.Servers(), func(s catalog.Entry) bool { return s.URL == third.URL() }),
		"the INFO of the login is older")
}

func TestGossipModes(t *testing.T) {
	cluster := testbed.StartCluster(t, 2)
	seed, peer, dead := cluster.URLs()[0], cluster.URLs()[1], testbed.DeadURL(t)
	// The dead server has failed at the first connect, so it is cooling down.
	for mode, want := range map[infogossip.Mode][]string{
		infogossip.Fallback: {dead, peer, seed},
		infogossip.Equal:    {peer, dead, seed},
		infogossip.Off:      {dead, seed},
	} {
		proxy := testbed.StartProxy(t, seed)
		var offered recorder[string]
		c := connect(t, failover.Config{
			Backends: listing(dead, proxy.URL()),
			Selector: selector.Ordered(),
			Gossip:   infogossip.Policy{Mode: mode, Filter: func(s discovery.Server) bool { return s.URL != seed }},
			// Nothing is allowed after the first connect, so a round offers all.
			Allow: func(s discovery.Server) bool {
				offered.add(strings.Replace(s.URL, proxy.URL(), seed, 1))
				return len(offered.all()) <= 2
			},
			MaxParallel: 1,
		}, nats.MaxReconnects(1))
		if mode != infogossip.Off {
			awaitGossip(t, c, peer)
		}
		proxy.Cut()
		testbed.Eventually(t, c.IsClosed)
		require.Len(t, offered.all(), 2+2*len(want), "the first connect, and two rounds")
		require.Equal(t, want, offered.all()[2:2+len(want)], "mode %d", mode)
	}
}

func TestGossipIsRewritten(t *testing.T) {
	nodes := testbed.StartCluster(t, 2).Servers()
	front := testbed.StartProxy(t, nodes[1].URL())
	c := connect(t, failover.Config{
		Backends: listing(nodes[0].URL()),
		Gossip: infogossip.Policy{Rewrite: func(s discovery.Server) discovery.Server {
			s.URL = strings.Replace(s.URL, nodes[1].URL(), front.URL(), 1)
			return s
		}},
	})
	awaitGossip(t, c, front.URL())
	nodes[0].Stop()
	awaitServer(t, c, nodes[1])
	require.Equal(t, front.URL(), c.ConnectedUrl())
}

func TestGossipIsVerifiedUnderItsAnnouncersName(t *testing.T) {
	for certified, configured := range map[string]string{"localhost": "", "nats.test": "nats.test"} {
		t.Run(certified, func(t *testing.T) {
			ca := testbed.NewCA(t)
			nodes := testbed.StartCluster(t, 2, testbed.TLS(ca.ServerConfig(certified))).Servers()
			c := connect(t, failover.Config{
				Backends: listing(strings.Replace(nodes[0].URL(), "nats://127.0.0.1", "tls://localhost", 1)),
				Defaults: discovery.Settings{TLS: ca.ClientConfig(), TLSName: configured},
			}, nats.MaxReconnects(1))
			awaitGossip(t, c, "tls://"+nodes[0].HostPort(), "tls://"+nodes[1].HostPort())
			nodes[0].Stop()
			testbed.Eventually(t, func() bool { return c.IsClosed() || c.ConnectedServerId() == nodes[1].ID() })
			state, err := c.TLSConnectionState()
			require.NoError(t, err, "last error: %v", c.LastError())
			require.Equal(t, certified, state.ServerName)
		})
	}
}

func TestOnlyAnAuthenticatedListCounts(t *testing.T) {
	ca, claimed, announced := testbed.NewCA(t), testbed.DeadURL(t), testbed.DeadURL(t)
	info := func(url string) string {
		return fmt.Sprintf("INFO {\"proto\":1,\"tls_required\":true,\"connect_urls\":[%q]}\r\n", strings.TrimPrefix(url, "nats://"))
	}
	serverTLS, conns := ca.ServerConfig(), make(chan net.Conn, 1)
	peer := testbed.StartPeer(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, info(claimed))
		conn = tls.Server(conn, serverTLS)
		conns <- conn
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PING" {
				_, _ = io.WriteString(conn, "PONG\r\n")
			}
		}
	})
	c := connect(t, failover.Config{Backends: listing(peer.URL())}, nats.Secure(ca.ClientConfig()))
	require.NoError(t, c.Flush())
	require.Empty(t, c.DiscoveredServers())

	_, err := io.WriteString(testbed.Receive(t, conns), info(announced)+"INFO {\"proto\":1}\r\n")
	require.NoError(t, err)
	require.NoError(t, c.Flush())
	require.Equal(t, []string{announced}, c.DiscoveredServers(), "an INFO without a list changes nothing")
}
