package natsconn_test

import (
	"bytes"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
)

var withJetStream = natscouttest.Config{JetStream: true, Options: jsbed.LongGrace()}

func TestJetStreamReadersGoOnThroughARollingRestart(t *testing.T) {
	cluster := natscouttest.NewCluster(t, withJetStream)
	feed := jsbed.StartFeed(t, stockConn(t, cluster.AddBystander()), 4*jsbed.DefaultInterval)
	apps := map[string]*jsbed.App{}
	for name, cfg := range map[string]natsconn.Config{"default": {}, "seamless": {Seamless: true}} {
		cfg.Backends = []discovery.Backend{cluster.Backend()}
		c := connect(t, cfg)
		apps[name] = feed.StartApp(t, c.Conn, jsbed.AppConfig{Name: name})
		defer func() { assert.Zero(t, c.Stats().Reconnects) }()
	}
	for _, s := range cluster.Servers() {
		jsbed.StopOnceEmpty(t, s)
		s.Replace()
	}
	for _, app := range apps {
		app.Finish(testbed.Patience + 10*time.Second).RequireNoStall(t) // That outlasts AckWait.
	}
}

// onStream starts a cluster with the stream "s", and a connection to it.
func onStream(t *testing.T) (*natscouttest.Cluster, *natsconn.Conn, jetstream.JetStream) {
	cluster := natscouttest.NewCluster(t, withJetStream)
	c := connect(t, natsconn.Config{Backends: []discovery.Backend{cluster.Backend()}})
	js, err := jetstream.New(c.Conn, jetstream.WithDefaultTimeout(time.Second))
	require.NoError(t, err)
	testbed.Eventually(t, func() bool {
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "s", Replicas: 3})
		return err == nil
	})
	return cluster, c, js
}

func TestFetchGetsItsBatchAndNoMoreThroughMovesAndElections(t *testing.T) {
	cluster, c, js := onStream(t)
	consumer, err := js.CreateConsumer(t.Context(), "s", jetstream.ConsumerConfig{Durable: "c", AckWait: time.Hour})
	require.NoError(t, err)
	batch, err := consumer.Fetch(3, jetstream.FetchMaxWait(testbed.Patience))
	require.NoError(t, err)
	info := func() *jetstream.ConsumerInfo {
		var info *jetstream.ConsumerInfo
		testbed.Eventually(t, func() bool {
			info, err = consumer.Info(t.Context())
			return err == nil && info.Cluster.Leader != ""
		})
		return info
	}
	for range 2 {
		testbed.Eventually(t, func() bool { return info().NumWaiting > 0 })
		leader := info().Cluster.Leader
		_, err = stockConn(t, cluster.URL()).Request("$JS.API.CONSUMER.LEADER.STEPDOWN.s.c", nil, testbed.Patience)
		require.NoError(t, err)
		testbed.Eventually(t, func() bool { return info().Cluster.Leader != leader })
		require.NoError(t, c.Move(t.Context()))
	}

	for range 10 {
		_, err := js.Publish(t.Context(), "s", nil)
		require.NoError(t, err)
	}
	got := 0
	for range batch.Messages() {
		got++
	}
	require.NoError(t, batch.Error())
	assert.Equal(t, 3, got)
	assert.EqualValues(t, 3, info().Delivered.Consumer, "no second pull has taken messages that nobody reads")
}

func TestPullOnAConsumerThatIsGoneStillFails(t *testing.T) {
	_, _, js := onStream(t)
	consumer, err := js.CreateConsumer(t.Context(), "s", jetstream.ConsumerConfig{Durable: "c"})
	require.NoError(t, err)
	require.NoError(t, js.DeleteConsumer(t.Context(), "s", "c"))
	for _, fetch := range []func() (jetstream.MessageBatch, error){
		func() (jetstream.MessageBatch, error) { return consumer.Fetch(1) },
		func() (jetstream.MessageBatch, error) { return consumer.FetchNoWait(1) },
	} {
		// The node may take a moment to hear that the consumer has gone.
		testbed.Eventually(t, func() bool {
			batch, err := fetch()
			require.NoError(t, err)
			testbed.Receive(t, batch.Messages())
			return errors.Is(batch.Error(), nats.ErrNoResponders)
		})
	}
}

func sequence(t *testing.T, m jetstream.Msg) uint64 {
	meta, err := m.Metadata()
	require.NoError(t, err)
	return meta.Sequence.Stream
}

func TestAConsumerThatLooksOrderedIsNotDeleted(t *testing.T) {
	_, _, js := onStream(t)
	for range 2 {
		_, err := js.Publish(t.Context(), "s", nil)
		require.NoError(t, err)
	}
	for _, name := range []string{"worker_1", "0123456789abcdefghijkl_1"} {
		for want := range uint64(2) {
			consumer, err := js.CreateOrUpdateConsumer(t.Context(), "s", jetstream.ConsumerConfig{
				Name: name, AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, InactiveThreshold: time.Hour,
			})
			require.NoError(t, err)
			m, err := consumer.Next(jetstream.FetchMaxWait(testbed.Patience))
			require.NoError(t, err)
			assert.Equal(t, want+1, sequence(t, m), name)
		}
	}
}

// requestDropper loses one of a client's JetStream requests, as a change of leader can.
type requestDropper struct {
	call string // what follows "$JS.API." in the subjects of the requests
	nth  int32  // the one of them that is lost, counted from 1

	requests atomic.Int32
	lost     *nats.Subscription
}

func (d *requestDropper) connect(t *testing.T, cluster *natscouttest.Cluster) (*natsconn.Conn, jetstream.JetStream) {
	c := connect(t, natsconn.Config{Backends: []discovery.Backend{cluster.Backend()}}, nats.SetCustomDialer(dialerFunc(func(address string) (net.Conn, error) {
		conn, err := net.Dial("tcp", address)
		return droppingConn{conn, d}, err
	})))
	js, err := jetstream.New(c.Conn)
	require.NoError(t, err)
	d.lost, err = c.SubscribeSync("nowhere.>") // Without it, the request would get "no responders".
	require.NoError(t, err)
	return c, js
}

func (d *requestDropper) awaitLoss(t *testing.T) {
	_, err := d.lost.NextMsg(testbed.Patience)
	require.NoError(t, err)
}

type droppingConn struct {
	net.Conn
	dropper *requestDropper
}

func (c droppingConn) Write(p []byte) (int, error) {
	d := c.dropper
	if call := "$JS.API." + d.call; bytes.Contains(p, []byte(call)) {
		if n := d.requests.Add(1); n == d.nth {
			p = bytes.Replace(p, []byte(call), []byte("nowhere."+d.call), 1)
		}
	}
	return c.Conn.Write(p)
}

func TestARequestForAConsumerThatIsLostIsSentAgain(t *testing.T) {
	cluster, _, js := onStream(t)
	store, err := js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "b", Replicas: 3})
	require.NoError(t, err)
	_, err = store.PutString(t.Context(), "o", "data")
	require.NoError(t, err)
	dropper := &requestDropper{call: "CONSUMER.CREATE.", nth: 1}
	c, js := dropper.connect(t, cluster)
	testbed.Eventually(t, func() bool { // This node may take a moment to hear of the bucket.
		store, err = js.ObjectStore(t.Context(), "b")
		if err == nil {
			_, err = store.GetInfo(t.Context(), "o")
		}
		return err == nil
	})
	require.NoError(t, c.Move(t.Context()))
	data, err := store.GetString(t.Context(), "o")
	require.NoError(t, err)
	assert.Equal(t, "data", data)
	dropper.awaitLoss(t)
}

// A real meta group gives this answer only once it is ten seconds old, and then for milliseconds.
func TestAReaderStartsThoughItsRequestMeetsAnElection(t *testing.T) {
	s := testbed.StartServer(t)
	api, err := nats.Connect(s.URL())
	require.NoError(t, err)
	defer api.Close()
	var electing atomic.Bool
	_, err = api.Subscribe("$JS.API.CONSUMER.CREATE.>", func(m *nats.Msg) {
		reply := `{"name":"c"}`
		if wasElecting := electing.Swap(false); wasElecting {
			reply = `{"error":{"code":503,"err_code":10008}}`
		}
		assert.NoError(t, m.Respond([]byte(reply)))
	})
	require.NoError(t, err)
	require.NoError(t, api.Flush())
	start := func(nc *nats.Conn) error {
		electing.Store(true)
		js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(testbed.Patience))
		require.NoError(t, err)
		_, err = js.CreateConsumer(t.Context(), "s", jetstream.ConsumerConfig{Name: "c", AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true})
		return err
	}

	require.ErrorIs(t, start(api), &jetstream.APIError{ErrorCode: 10008}, "the control")
	c, err := natsconn.ConnectURL(s.URL())
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, start(c.Conn))

	// The server ends such a request's subscription with the first reply, so no second could come.
	oldStyle, err := natsconn.ConnectURL(s.URL(), nats.UseOldRequestStyle())
	require.NoError(t, err)
	defer oldStyle.Close()
	require.ErrorIs(t, start(oldStyle.Conn), &jetstream.APIError{ErrorCode: 10008})
}

func TestAPullThatIsLostIsSentAgain(t *testing.T) {
	cluster, _, js := onStream(t)
	_, err := js.CreateConsumer(t.Context(), "s", jetstream.ConsumerConfig{Durable: "c", AckWait: time.Hour})
	require.NoError(t, err)
	for range 5 {
		_, err := js.Publish(t.Context(), "s", nil)
		require.NoError(t, err)
	}
	dropper := &requestDropper{call: "CONSUMER.MSG.NEXT.", nth: 1}
	c, js := dropper.connect(t, cluster)
	consumer, err := js.Consumer(t.Context(), "s", "c")
	require.NoError(t, err)
	batch, err := consumer.Fetch(2, jetstream.FetchMaxWait(testbed.Patience))
	require.NoError(t, err)
	dropper.awaitLoss(t)

	require.NoError(t, c.Move(t.Context()))
	assert.EqualValues(t, 1, sequence(t, testbed.Receive(t, batch.Messages())))
	assert.EqualValues(t, 2, sequence(t, testbed.Receive(t, batch.Messages())))
	info, err := consumer.Info(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 2, info.Delivered.Consumer)
}
