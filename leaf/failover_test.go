package leaf_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

func TestFailsOverAcrossKindsAndThenToEtcd(t *testing.T) {
	t.Parallel()
	ca, operator := testbed.NewCA(t), testbed.NewOperator(t)
	user := operator.NewUser()
	login := func(name string) *discovery.Login { return &discovery.Login{User: name, Password: name + "-secret"} }
	requires := func(name string) testbed.Option { return testbed.LeafUserPassword(name, name+"-secret") }
	leafTLS := func(first bool) testbed.Option {
		return func(o *server.Options) {
			o.LeafNode.TLSConfig, o.LeafNode.TLSHandshakeFirst = ca.MutualConfig(), first
			o.LeafNode.TLSTimeout = testbed.Patience.Seconds()
		}
	}
	mutual := ca.ClientConfig()
	mutual.Certificates = append(mutual.Certificates, ca.Issue("edge"))

	hubs := []*testbed.Server{
		startHub(t, nil, requires("ws")),
		startHub(t, nil, requires("plain")),
		startHub(t, ca.ServerConfig(), operator.Option()),
		startHub(t, nil, requires("tls"), leafTLS(false)),
		startHub(t, nil, leafTLS(true)),
	}
	const withOperator = 2
	listed := []discovery.Server{
		{URL: hubs[0].WebSocketURL(), Settings: discovery.Settings{Login: login("ws"), WebSocket: &discovery.WebSocket{Compression: true}}},
		{URL: hubs[1].LeafURL(), Settings: discovery.Settings{Login: login("plain")}},
		{URL: hubs[2].WebSocketURL(), Settings: discovery.Settings{
			TLS:       ca.ClientConfig(),
			Login:     &discovery.Login{CredsFile: writeFile(t, string(user.Creds()))},
			WebSocket: &discovery.WebSocket{NoMasking: true},
		}},
		{URL: hubs[3].LeafURL(), Settings: discovery.Settings{TLS: mutual, Login: login("tls")}},
		{URL: hubs[4].LeafURL(), Settings: discovery.Settings{TLS: mutual, TLSFirst: true}},
	}
	registry := etcdbed.Start(t)
	remote := to(listed...)
	remote.Upstream.Backends = append(remote.Upstream.Backends, etcd.New(registry.Client(), "/hubs"))
	remote.Upstream.Profiles = map[string]discovery.Settings{"new": {TLS: ca.ClientConfig(), Login: login("new")}}
	opts := quiet()
	opts.ServerName, opts.JetStream, opts.JetStreamDomain, opts.StoreDir = "edge", true, "edge", t.TempDir()
	node := start(t, opts, remote)
	local := connect(t, node.ClientURL())

	for i, hub := range hubs {
		var asUser []nats.Option
		if i == withOperator {
			asUser = append(asUser, nats.UserJWTAndSeed(user.JWT, user.Seed))
		}
		requireLinked(t, local, connect(t, hub.URL(), asUser...))
		assert.Equal(t, listed[i].Key(), node.Snapshots()[0].Current.Key())
		hub.Stop()
	}

	for i := range 2 {
		hub := startHub(t, ca.ServerConfig(), requires("new"), testbed.JetStream(t), func(o *server.Options) { o.JetStreamDomain = "hub" })
		registry.Put(fmt.Sprint("/hubs/", i), fmt.Sprintf(`{"url": %q, "profile": "new"}`, hub.WebSocketURL()))
		central := connect(t, hub.URL())
		requireLinked(t, local, central)

		fromEdge, err := jetstream.NewWithDomain(local, "hub")
		require.NoError(t, err)
		requireStream(t, fromEdge, "hub", fmt.Sprint("UP", i))
		fromHub, err := jetstream.NewWithDomain(central, "edge")
		require.NoError(t, err)
		requireStream(t, fromHub, "edge", fmt.Sprint("DOWN", i))
		hub.Stop()
	}
}

// requireStream creates a stream in a domain, writes to it and reads from it.
func requireStream(t *testing.T, js jetstream.JetStream, domain, name string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	subject := strings.ToLower(name)
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{subject}})
	require.NoError(t, err)
	ack, err := js.Publish(ctx, subject, []byte("kept"))
	require.NoError(t, err)
	assert.Equal(t, domain, ack.Domain)
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "reader"})
	require.NoError(t, err)
	msg, err := consumer.Next(jetstream.FetchMaxWait(testbed.Patience))
	require.NoError(t, err)
	assert.Equal(t, "kept", string(msg.Data()))
	require.NoError(t, msg.DoubleAck(ctx))
}

// A clustered hub announces its peers. The server must not dial them itself,
// or it would bypass the selector, Allow and the hubs' logins.
func TestGossipGoesThroughTheRelay(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t, 2, testbed.LeafPort(t), testbed.LeafUserPassword("edge", "secret"))
	first, second := cluster.Servers()[0], cluster.Servers()[1]
	remote := to(at(first.LeafURL()))
	remote.Upstream.Defaults.Login = &discovery.Login{User: "edge", Password: "secret"}
	node := start(t, quiet(), remote)
	testbed.Eventually(t, func() bool { return len(node.Snapshots()[0].Candidates) == 2 }, "the peer is no candidate")

	first.Stop()
	requireLinked(t, connect(t, node.ClientURL()), connect(t, second.URL()))
	assert.Equal(t, at(second.LeafURL()).Key(), node.Snapshots()[0].Current.Key())
	links, err := node.Leafz(nil)
	require.NoError(t, err)
	require.Len(t, links.Leafs, 1)
	assert.Equal(t, node.RelayAddr(), fmt.Sprint(links.Leafs[0].IP, ":", links.Leafs[0].Port))
}

func TestServesWithoutAHub(t *testing.T) {
	t.Parallel()
	hub := startHub(t, nil)
	hub.Stop()
	node := start(t, quiet(), to(at(hub.WebSocketURL())))
	local := connect(t, node.ClientURL())
	requireFlow(t, local, connect(t, node.ClientURL()))
	assert.False(t, node.Snapshots()[0].Connected)

	hub.Restart()
	requireLinked(t, local, connect(t, hub.URL()))
	assert.True(t, node.Snapshots()[0].Connected)
}
