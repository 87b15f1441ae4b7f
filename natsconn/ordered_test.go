package natsconn_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/natscouttest"
)

// nats.go by itself notices after two missed heartbeats. A watcher of updates that has seen
// none then starts again at the bucket's first key.
func TestWatcherWhoseConsumerIsGoneGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	cluster, c, js := onStream(t)
	kv, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b", Replicas: 3})
	require.NoError(t, err)
	for n := range 20 {
		_, err = kv.PutString(t.Context(), strconv.Itoa(n), "old")
		require.NoError(t, err)
	}
	// A consumer starts after the last key that its own replica has, whatever the client.
	testbed.Eventually(t, func() bool {
		return !slices.ContainsFunc(cluster.Servers(), func(node *natscouttest.Server) bool {
			info, err := node.Embedded().Jsz(nil)
			return err != nil || info.Messages < 20
		})
	})
	watcher, err := kv.WatchAll(t.Context(), jetstream.UpdatesOnly())
	require.NoError(t, err)
	peer := stockConn(t, cluster.AddBystander())
	admin, err := jetstream.New(peer, jetstream.WithDefaultTimeout(testbed.Patience))
	require.NoError(t, err)
	stream, err := admin.Stream(t.Context(), "KV_b")
	require.NoError(t, err)
	adminKV, err := admin.KeyValue(t.Context(), "b")
	require.NoError(t, err)
	name := testbed.Receive(t, stream.ConsumerNames(t.Context()).Name())
	sent := c.Stats().OutMsgs

	for _, value := range []string{"first", "second", "under a subscriber to all"} {
		if value == "under a subscriber to all" { // It prevents "no responders".
			_, err := peer.Subscribe(">", func(*nats.Msg) {})
			require.NoError(t, err)
		}
		require.NoError(t, stream.DeleteConsumer(t.Context(), name))
		_, err = adminKV.PutString(t.Context(), "k", value)
		require.NoError(t, err)
		require.NoError(t, c.Move(t.Context()))
		assert.Equal(t, value, string(testbed.Receive(t, watcher.Updates()).Value()))
	}
	assert.Equal(t, sent, c.Stats().OutMsgs, "the client has not had to do anything")
}

func TestOrderedConsumerWhoseServerStaysAwayGoesOnUnnoticed(t *testing.T) {
	t.Parallel()
	cluster, _, js := onStream(t)
	publisher, err := jetstream.New(stockConn(t, cluster.AddBystander()), jetstream.WithDefaultTimeout(time.Second))
	require.NoError(t, err)
	publish := func(n int) {
		testbed.Eventually(t, func() bool {
			_, err := publisher.Publish(t.Context(), "s", nil, jetstream.WithMsgID(strconv.Itoa(n)))
			return err == nil
		})
	}
	consumer, err := js.OrderedConsumer(t.Context(), "s", jetstream.OrderedConsumerConfig{})
	require.NoError(t, err)
	got := make(chan jetstream.Msg, 8)
	consuming, err := consumer.Consume(func(m jetstream.Msg) { got <- m },
		jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) { t.Error(err) }))
	require.NoError(t, err)
	defer consuming.Stop()
	first := consumer.CachedInfo()
	publish(1)
	assert.EqualValues(t, 1, sequence(t, testbed.Receive(t, got)))

	jsbed.StopOnceEmpty(t, cluster.Server(first.Cluster.Leader))
	for n := 2; n <= 3; n++ {
		publish(n)
		assert.EqualValues(t, n, sequence(t, testbed.Receive(t, got)))
	}
	assert.Equal(t, first.Name, consumer.CachedInfo().Name)
}
