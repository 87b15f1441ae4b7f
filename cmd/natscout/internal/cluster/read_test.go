package cluster

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/procbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withSystem gives embedded servers the system user of procbed. Other clients need no login.
func withSystem(tb testing.TB) testbed.Option {
	return func(o *server.Options) {
		require.NoError(tb, o.ProcessConfigString(fmt.Sprintf(
			`accounts { $SYS { users: [{user: %q, password: %q}] } }`, procbed.SystemUser, procbed.SystemPassword)))
	}
}

func connect(tb testing.TB, backend discovery.Backend) *Client {
	tb.Helper()
	c, err := Connect(tb.Context(), failover.Config{Backends: []discovery.Backend{backend}}, 3*time.Second, procbed.SystemLogin())
	require.NoError(tb, err)
	tb.Cleanup(c.Close)
	return c
}

func plainClient(tb testing.TB, url string, opts ...nats.Option) *nats.Conn {
	tb.Helper()
	nc, err := nats.Connect(url, append(opts, nats.NoReconnect(), nats.Timeout(testbed.Patience))...)
	require.NoError(tb, err)
	tb.Cleanup(nc.Close)
	return nc
}

// await reads until the state passes check, and returns that state.
func await(t *testing.T, c *Client, check func(*assert.CollectT, State)) (state State) {
	t.Helper()
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		var err error
		state, err = c.Read(t.Context())
		require.NoError(collect, err)
		check(collect, state)
	}, testbed.Patience, 50*time.Millisecond)
	return state
}

// awaitServers waits for a state whose servers have these labels. One that is away has a leading "-".
func awaitServers(t *testing.T, c *Client, want ...string) State {
	t.Helper()
	return await(t, c, func(collect *assert.CollectT, state State) {
		var got []string
		for _, s := range state.Servers {
			if s.Answers() {
				got = append(got, s.Label())
			} else {
				got = append(got, "-"+s.Label())
			}
		}
		assert.ElementsMatch(collect, want, got)
	})
}

func serverOf(t require.TestingT, state State, name string) Server {
	s, known := state.Server(name)
	require.True(t, known, name)
	return s
}

func TestACoreCluster(t *testing.T) {
	t.Parallel()
	tagged := func(o *server.Options) { o.Tags = []string{"ssd", "az:tagged"} }
	nodes := testbed.StartCluster(t, 3, withSystem(t), tagged, testbed.LeafPort(t)).Servers()
	hub, err := url.Parse(nodes[0].LeafURL())
	require.NoError(t, err)
	hub.User = url.UserPassword(procbed.SystemUser, procbed.SystemPassword)
	testbed.StartServer(t, testbed.Name("leaf"), withSystem(t), func(o *server.Options) {
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{hub}, LocalAccount: "$SYS"}}
	})
	testbed.Eventually(t, func() bool { return nodes[0].NumLeafNodes() == 1 })

	plain := plainClient(t, nodes[0].URL(), nats.Name("plain"))
	moved, err := natsconn.ConnectURL(nodes[0].URL())
	require.NoError(t, err)
	defer moved.Close()

	dead := testbed.DeadURL(t)
	c := connect(t, static.Servers(
		discovery.Server{URL: nodes[0].URL(), Zone: "listed"},
		discovery.Server{URL: strings.Replace(nodes[1].URL(), "127.0.0.1", "localhost", 1), Draining: true},
		discovery.Server{URL: dead}))
	state := awaitServers(t, c, "n1", "n2", "n3", "-"+dead)

	n1 := serverOf(t, state, "n1")
	assert.WithinDuration(t, time.Now(), n1.Start, 5*time.Minute)
	assert.Equal(t, Server{
		Name: "n1", ID: nodes[0].ID(), Cluster: nodes[0].ClusterName(), Version: server.VERSION, Zone: "listed", URL: nodes[0].URL(),
		Start: n1.Start, Record: n1.Record, Clients: 2, Movable: 1, LeafNodes: 1,
	}, n1)
	assert.True(t, serverOf(t, state, "n2").Draining, "its record is found by a visit")
	assert.Equal(t, "tagged", serverOf(t, state, "n3").Zone)
	assert.Equal(t, nodes[2].URL(), serverOf(t, state, "n3").URL)
	assert.Contains(t, serverOf(t, state, dead).Problem, "refused")
	assert.Empty(t, state.Groups)
	assert.True(t, state.MayGo("n1").Safe())

	conns, err := c.Connections(t.Context(), n1.ID)
	require.NoError(t, err)
	cid, err := plain.GetClientID()
	require.NoError(t, err)
	require.Len(t, conns, 2)
	assert.Equal(t, Connection{CID: cid, Name: "plain", Language: "go", Version: nats.Version, Address: plain.LocalAddr(), Account: "$G"}, conns[0])
	require.ErrorContains(t, c.Ask(t.Context(), n1.ID, "KICK", map[string]int{"cid": 1 << 30}, nil), "no such client")
	assert.ErrorContains(t, c.Ask(t.Context(), "PING.x", "VARZ", nil, nil), "not a server's ID")
}

func TestAServerIsFollowedToANewAddress(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 2, withSystem(t)).Servers()
	c := connect(t, static.New(nodes[0].URL(), nodes[1].URL()))
	awaitServers(t, c, "n1", "n2")
	used := nodes[0]
	if c.Conn().ConnectedServerName() == "n2" {
		used, nodes[1] = nodes[1], nodes[0]
	}

	used.Stop()
	awaitServers(t, c, "-"+used.Name(), nodes[1].Name())
	used.RestartOnNewPorts()
	assert.Equal(t, used.URL(), serverOf(t, awaitServers(t, c, "n1", "n2"), used.Name()).URL)
}

func TestALoadBalancerIsNoServersURL(t *testing.T) {
	t.Parallel()
	for name, advertised := range map[string]bool{"own addresses": false, "all advertise one address": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shared := strings.TrimPrefix(testbed.DeadURL(t), "nats://")
			cluster := testbed.StartCluster(t, 3, withSystem(t), func(o *server.Options) {
				if advertised {
					o.ClientAdvertise = shared
				}
			})
			state := awaitServers(t, connect(t, static.New(testbed.StartBalancer(t, cluster.URLs()...).URL())), "n1", "n2", "n3")
			for _, node := range cluster.Servers() {
				assert.Equal(t, map[bool]string{false: node.URL()}[advertised], serverOf(t, state, node.Name()).URL)
			}
		})
	}
}

func TestAListedAddressGoesToTheOnlyServerThatGivesNone(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t, 1, withSystem(t), testbed.NoAdvertise())
	// This is what a server that listens on all its addresses says of itself.
	everywhere := func(o *server.Options) { o.ClientAdvertise = "0.0.0.0" }
	listed := cluster.Add(everywhere)
	c := connect(t, static.New(listed.URL()))
	assert.Equal(t, listed.URL(), serverOf(t, awaitServers(t, c, "n1", "n2"), "n2").URL)

	cluster.Add(everywhere)
	assert.Empty(t, serverOf(t, awaitServers(t, c, "n1", "n2", "n3"), "n2").URL, "it could be a load balancer's")
}

func TestAServerThatIsCutOffIsAway(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{Options: withSystem(t)}).Servers()
	c := connect(t, static.Servers(discovery.Server{URL: nodes[0].URL()}, discovery.Server{URL: nodes[2].URL(), Priority: 1}))
	awaitServers(t, c, "n1", "n2", "n3")
	nodes[2].CutOff()
	awaitServers(t, c, "n1", "n2", "-n3")
}

func TestTwoServersOfOneNameAreAnError(t *testing.T) {
	t.Parallel()
	first := testbed.StartCluster(t, 2, withSystem(t)).Servers()[0]
	testbed.StartServer(t, withSystem(t), testbed.Name("n2"), func(o *server.Options) {
		o.Cluster = server.ClusterOpts{Name: first.ClusterName(), Host: "127.0.0.1", Port: server.RANDOM_PORT}
		o.Routes = []*url.URL{{Scheme: "nats", Host: first.ClusterAddr().String()}}
	})
	testbed.Eventually(t, func() bool { return first.NumRemotes() == 2 })
	c := connect(t, static.New(first.URL()))
	// Most readings would miss the second if they ended as soon as each name has answered.
	testbed.Eventually(t, func() bool {
		for range 20 {
			if _, err := c.Read(t.Context()); !strings.Contains(fmt.Sprint(err), "two servers are called n2") {
				return false
			}
		}
		return true
	})
}

func TestASupercluster(t *testing.T) {
	t.Parallel()
	east, _ := testbed.StartSuperCluster(t, 2, withSystem(t))
	state := awaitServers(t, connect(t, static.New(east.Nodes[0].URL())), "east-n1", "east-n2", "west-n1", "west-n2")
	assert.Equal(t, "west", serverOf(t, state, "west-n2").Cluster)
	assert.True(t, state.MayGo("west-n2").Safe())
}

func TestEveryPageOfConnectionsIsRead(t *testing.T) {
	t.Parallel()
	// The servers' own replies are not bound by max_payload, here or across a route.
	nodes := testbed.StartCluster(t, 2, withSystem(t), func(o *server.Options) { o.MaxPayload = 4096 }).Servers()
	const n = connectionsPerPage + 40
	for range n {
		plainClient(t, nodes[1].URL())
	}
	state := awaitServers(t, connect(t, static.New(nodes[0].URL())), "n1", "n2")
	assert.Equal(t, n, serverOf(t, state, "n2").Clients)
}

func TestTheLinesInTheErrorGiveASystemUser(t *testing.T) {
	t.Parallel()
	_, lines, found := strings.Cut(ErrNoSystemAccount.Error(), ":\n")
	require.True(t, found)
	s := testbed.StartServer(t)
	login := func() error {
		c, err := Connect(t.Context(), failover.Config{Backends: []discovery.Backend{static.New(s.URL())}}, testbed.Patience, nats.UserInfo("admin", "choose one"))
		if err == nil {
			c.Close()
		}
		return err
	}
	require.ErrorIs(t, login(), ErrNoSystemAccount)

	s.Stop()
	s = testbed.StartServer(t, func(o *server.Options) { require.NoError(t, o.ProcessConfigString(lines)) })
	require.NoError(t, login())
	plainClient(t, s.URL()) // Those without a login are still let in.
}
