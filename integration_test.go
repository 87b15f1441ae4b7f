package natscout_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// deployment is a registry and one connection that follows it.
type deployment struct {
	t        *testing.T
	registry *etcdbed.Etcd
	conn     *natsconn.Conn
}

func deploy(t *testing.T, cluster *natscouttest.Cluster) *deployment {
	d := &deployment{t: t, registry: etcdbed.Start(t)}
	d.register(cluster)
	var err error
	d.conn, err = natsconn.Connect(t.Context(), natsconn.Config{
		Backends: []discovery.Backend{etcd.New(d.registry.Client(), "/nats")},
		Gossip:   infogossip.Policy{Mode: infogossip.Off}, // only the registry knows the way
	})
	require.NoError(t, err)
	t.Cleanup(d.conn.Close)
	return d
}

// register writes the cluster's URLs over the registry's records.
func (d *deployment) register(cluster *natscouttest.Cluster) {
	for i, s := range cluster.Servers() {
		d.registry.Put(fmt.Sprint("/nats/n", i), s.URL())
	}
}

// killCurrent kills the server in use, and waits until another is. It also waits
// for the others to notice, which deal queue messages to the dead one till then.
func (d *deployment) killCurrent(cluster *natscouttest.Cluster) {
	old := d.conn.ConnectedServerName()
	cluster.Server(old).Kill()
	testbed.Eventually(d.t, func() bool {
		next := d.conn.ConnectedServerName()
		return next != "" && next != old && cluster.Server(next).Embedded().NumRemotes() == 1
	})
}

// killAll kills the server in use last. Otherwise the client could log in on one
// that is about to die, and send it what has been buffered.
func (d *deployment) killAll(servers ...*natscouttest.Server) {
	inUse := d.conn.ConnectedServerName()
	for _, s := range servers {
		if s.Name() != inUse {
			s.Kill()
		}
	}
	for _, s := range servers {
		s.Kill()
	}
	testbed.Eventually(d.t, func() bool { return d.conn.IsReconnecting() && !d.conn.Snapshot().Connected })
}

func TestMessagingOutlivesEveryServer(t *testing.T) {
	cluster := natscouttest.NewCluster(t, natscouttest.Config{})
	d := deploy(t, cluster)
	nc := d.conn.Conn

	plain, queued := make(chan *nats.Msg, 16), make(chan *nats.Msg, 16)
	_, err := nc.ChanSubscribe("orders", plain)
	require.NoError(t, err)
	for range 2 {
		_, err = nc.ChanQueueSubscribe("orders", "workers", queued)
		require.NoError(t, err)
	}
	service, err := micro.AddService(nc, micro.Config{Name: "echo", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "echo", Handler: micro.HandlerFunc(func(r micro.Request) { _ = r.Respond(r.Data()) }),
	}})
	require.NoError(t, err)

	publish := func(text string) { require.NoError(t, nc.Publish("orders", []byte(text))) }
	expect := func(text string) {
		t.Helper()
		require.Equal(t, text, string(testbed.Receive(t, plain).Data))
		require.Equal(t, text, string(testbed.Receive(t, queued).Data))
		reply, err := nc.Request("echo", []byte(text), testbed.Patience)
		require.NoError(t, err)
		require.Equal(t, text, string(reply.Data))
	}
	publish("at first")
	expect("at first")

	d.killCurrent(cluster)
	publish("after a death")
	expect("after a death")

	d.killAll(cluster.Servers()...)
	publish("buffered 1")
	publish("buffered 2")
	replacement := natscouttest.NewCluster(t, natscouttest.Config{})
	d.register(replacement)
	expect("buffered 1")
	expect("buffered 2")
	require.Equal(t, replacement.Server(d.conn.ConnectedServerName()).URL(), d.conn.ConnectedUrl())

	d.registry.Stop()
	d.killCurrent(replacement)
	publish("without the registry")
	expect("without the registry")

	require.Empty(t, plain)
	require.Empty(t, queued, "a queue group gets each message once")
	require.False(t, service.Stopped())
	require.NoError(t, nc.Drain())
	testbed.Eventually(t, nc.IsClosed)
}
