package natsconn_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// followJetStream starts a consumer and a KV watcher. It returns a function
// that writes a value for each, and waits until both have seen it.
func followJetStream(t *testing.T, c *natsconn.Conn) func(value string) {
	js, err := jetstream.New(c.Conn)
	require.NoError(t, err)
	// JetStream refuses or ignores requests while it elects leaders.
	retry := func(f func(context.Context) error) {
		t.Helper()
		testbed.Eventually(t, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return f(ctx) == nil
		})
	}
	var (
		consumer jetstream.Consumer
		kv       jetstream.KeyValue
	)
	retry(func(ctx context.Context) error {
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "jobs", Replicas: 3})
		return err
	})
	retry(func(ctx context.Context) (err error) {
		consumer, err = js.CreateConsumer(ctx, "jobs", jetstream.ConsumerConfig{Durable: "worker", AckWait: time.Second})
		return err
	})
	retry(func(ctx context.Context) (err error) {
		kv, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "settings", Replicas: 3})
		return err
	})

	jobs := make(chan string, 64)
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		_ = m.Ack()
		jobs <- string(m.Data())
	}, jetstream.PullExpiry(time.Second))
	require.NoError(t, err)
	t.Cleanup(consuming.Stop)
	watcher, err := kv.Watch(t.Context(), "mode", jetstream.UpdatesOnly())
	require.NoError(t, err)

	return func(value string) {
		t.Helper()
		retry(func(ctx context.Context) error {
			_, err := js.Publish(ctx, "jobs", []byte(value))
			return err
		})
		retry(func(ctx context.Context) error {
			_, err := kv.PutString(ctx, "mode", value)
			return err
		})
		// Retries and redelivery may repeat an earlier value.
		testbed.Eventually(t, func() bool { return testbed.Receive(t, jobs) == value })
		testbed.Eventually(t, func() bool { return string(testbed.Receive(t, watcher.Updates()).Value()) == value })
	}
}

// The client's servers hold no streams, so that the test waits for the failover
// and not for JetStream's own recovery.
func TestJetStreamOutlivesEveryServerInUse(t *testing.T) {
	cluster := testbed.StartCluster(t, 3, testbed.JetStream(t))
	front := func() *testbed.Server { return cluster.Add(func(o *server.Options) { o.JetStream = false }) }
	a, b := front(), front()
	registry := new(discoverytest.Backend)
	registry.SetURLs(a.URL(), b.URL())
	c := connect(t, natsconn.Config{
		Backends: []discovery.Backend{registry},
		Gossip:   infogossip.Policy{Mode: infogossip.Off}, // only the registry knows the way
	})
	roundTrip := followJetStream(t, c)
	roundTrip("at first")

	if c.ConnectedServerId() == b.ID() {
		a, b = b, a
	}
	a.Stop()
	awaitServer(t, c, b)
	testbed.Eventually(t, func() bool { return b.NumRemotes() == len(cluster.Servers())-1 })
	roundTrip("after a death")

	replacement := front()
	b.Stop()
	testbed.Eventually(t, func() bool { return c.IsReconnecting() && !c.Snapshot().Connected })
	registry.SetURLs(replacement.URL())
	roundTrip("after the replacement")
	require.Equal(t, replacement.URL(), c.ConnectedUrl())
}
