package interop

import (
	"context"
	"encoding/json"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/internal/testbed/program"
	"github.com/natscout/natscout/natscouttest"
	"github.com/natscout/natscout/relay"
)

func TestNodeClientThroughTheRelay(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	first := testbed.StartServer(t, testbed.WebSocket(t, testbed.WebSocketTLS(ca.ServerConfig())), testbed.UserPassword("app", "secret"))
	second := testbed.StartServer(t, testbed.Token("other-secret"))
	r := startRelay(t, relay.Config{Token: "local-token", Upstream: inOrder(
		discovery.Server{URL: first.WebSocketURL(), Settings: discovery.Settings{
			TLS:   ca.ClientConfig(),
			Login: &discovery.Login{User: "app", Password: "secret"},
		}},
		discovery.Server{URL: second.URL(), Settings: discovery.Settings{Login: &discovery.Login{Token: "other-secret"}}},
	)})
	program.Start(t, program.Node(t, "testdata/echo.js", r.Addr().String(), "local-token"))

	requireServed := func(s *testbed.Server, login nats.Option) {
		nc := connect(t, s.URL(), login)
		_, err := nc.Subscribe("name", func(m *nats.Msg) {
			_ = m.Respond([]byte(s.ID())) // the requester notices a lost reply
		})
		require.NoError(t, err)
		requireEcho(t, nc, "echo")
		reply, err := nc.Request("ask", nil, testbed.Patience)
		require.NoError(t, err)
		assert.Equal(t, s.ID(), string(reply.Data))
	}
	requireServed(first, nats.UserInfo("app", "secret"))
	first.Stop()
	requireServed(second, nats.Token("other-secret"))
}

// nodeReport is what testdata/readers.js has seen.
type nodeReport struct {
	Down, Ordered, Durable int // distinct messages
	Sent, Repeated, Failed int
	Statuses               []string
}

func TestNodeClientDoesNotNoticeARollingRestart(t *testing.T) {
	checkNodeClient(t, func(cluster *natscouttest.Cluster, _ jetstream.Stream) {
		for _, s := range cluster.Servers() {
			jsbed.StopOnceEmpty(t, s)
			s.Replace()
		}
	})
}

func TestNodeClientKeepsAnOrderedConsumerWhoseServerStaysDown(t *testing.T) {
	checkNodeClient(t, func(cluster *natscouttest.Cluster, stream jetstream.Stream) {
		ordered := func() *jetstream.ConsumerInfo {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			var found *jetstream.ConsumerInfo
			for info := range stream.ListConsumers(ctx).Info() {
				if info.Config.Durable == "" {
					found = info
				}
			}
			return found
		}
		first := ordered()
		require.NotNil(t, first)
		jsbed.StopOnceEmpty(t, cluster.Server(first.Cluster.Leader))
		testbed.Eventually(t, func() bool {
			next := ordered()
			return next != nil && next.Cluster.Leader != first.Cluster.Leader
		}, "the consumer was not made on another server")
	})
}

// checkNodeClient runs testdata/readers.js behind a relay, and checks that it loses
// nothing through a change of the servers.
func checkNodeClient(t *testing.T, change func(*natscouttest.Cluster, jetstream.Stream)) {
	t.Helper()
	cluster := natscouttest.NewCluster(t, natscouttest.Config{JetStream: true, Options: jsbed.LongGrace()})
	peer := connect(t, cluster.AddBystander())
	feed := jsbed.StartFeed(t, peer, 4*jsbed.DefaultInterval)
	var up atomic.Int64
	for subject, handle := range map[string]nats.MsgHandler{
		"up":  func(*nats.Msg) { up.Add(1) },
		"ask": func(m *nats.Msg) { _ = m.Respond(nil) }, // The requester notices a lost reply.
	} {
		_, err := peer.Subscribe(subject, handle)
		require.NoError(t, err)
	}
	r := startRelay(t, relay.Config{Upstream: failover.Config{Backends: []discovery.Backend{cluster.Backend()}}})
	program.Start(t, program.Node(t, "testdata/readers.js", r.Addr().String()))
	var report nodeReport
	ask := func() bool {
		reply, err := peer.Request("report", nil, time.Second)
		return err == nil && json.Unmarshal(reply.Data, &report) == nil
	}
	testbed.Eventually(t, ask)
	js, err := jetstream.New(peer)
	require.NoError(t, err)
	stream, err := js.Stream(t.Context(), "feed")
	require.NoError(t, err)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	sent := make(chan int, 1)
	go func() {
		n := 0
		for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			n++
			assert.NoError(t, peer.Publish("down", []byte(strconv.Itoa(n))))
		}
		sent <- n
	}()
	change(cluster, stream)
	stop()
	feed.Stop()
	_, err = peer.Request("stop", nil, testbed.Patience)
	require.NoError(t, err)

	down, stored := <-sent, 0
	// A delivery that a change of leader has dropped comes again after AckWait.
	assert.Eventually(t, func() bool {
		answered := ask()
		// The feed's last publish may still be on its way, so the stream is counted after each report.
		info, err := stream.Info(t.Context())
		if !answered || err != nil {
			return false
		}
		stored = int(info.State.Msgs)
		return report.Down >= down && min(report.Ordered, report.Durable) >= stored && int(up.Load()) >= report.Sent
	}, 2*testbed.Patience, 10*time.Millisecond)
	assert.Equal(t, nodeReport{Down: down, Ordered: stored, Durable: stored, Sent: int(up.Load()), Statuses: []string{}}, report)
}
