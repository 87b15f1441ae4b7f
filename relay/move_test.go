package relay_test

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/natscouttest"
	"github.com/natscout/natscout/relay"
	"github.com/natscout/natscout/selector"
)

// events makes cfg send its events of one type to a channel.
func events[E failover.Event](cfg *failover.Config) <-chan E {
	all := make(chan E, 1024)
	cfg.OnEvent = func(e failover.Event) {
		if e, ok := e.(E); ok {
			all <- e
		}
	}
	return all
}

// stock connects on nats.go's defaults, and fails the test if the client is
// disconnected or told of lame duck mode before the test ends.
func stock(t *testing.T, url string, opts ...nats.Option) *nats.Conn {
	nc, err := nats.Connect(url, append(opts,
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { t.Error("disconnected: ", err) }),
		nats.LameDuckModeHandler(func(*nats.Conn) { t.Error("told of lame duck mode") }))...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// exchange runs numbered messages both ways and requests, until the function that it
// returns checks that each has come once.
func exchange(t *testing.T, client, peer *nats.Conn) (verify func()) {
	subs := map[*nats.Conn]*nats.Subscription{}
	for nc, subject := range map[*nats.Conn]string{client: "down", peer: "up"} {
		sub, err := nc.SubscribeSync(subject)
		require.NoError(t, err)
		_, err = nc.Subscribe(subject+".ask", func(m *nats.Msg) { _ = m.Respond(nil) })
		require.NoError(t, err)
		subs[nc] = sub
	}
	for nc, subject := range map[*nats.Conn]string{client: "up.ask", peer: "down.ask"} {
		testbed.Eventually(t, func() bool { _, err := nc.Request(subject, nil, time.Second); return err == nil })
	}

	var stop atomic.Bool
	sent := make(chan int)
	go func() {
		n := 0
		for ; !stop.Load() && t.Context().Err() == nil; time.Sleep(time.Millisecond) {
			n++
			assert.NoError(t, peer.Publish("down", []byte(strconv.Itoa(n))))
			assert.NoError(t, client.Publish("up", []byte(strconv.Itoa(n))))
			_, err := client.Request("up.ask", nil, testbed.Patience)
			assert.NoError(t, err)
		}
		sent <- n
	}()
	return func() {
		stop.Store(true)
		last := <-sent
		for _, sub := range subs {
			seen := map[string]bool{}
			for range last {
				m, err := sub.NextMsg(testbed.Patience)
				require.NoError(t, err, "%s: %d of %d have come", sub.Subject, len(seen), last)
				require.False(t, seen[string(m.Data)], "%s: %s came twice", sub.Subject, m.Data)
				seen[string(m.Data)] = true
			}
		}
	}
}

func TestClientKeepsItsSocketAndLosesNothingInAMove(t *testing.T) {
	for _, reason := range []selector.Reason{selector.ReasonLameDuck, selector.ReasonDraining, selector.ReasonRebalance} {
		t.Run(string(reason), func(t *testing.T) {
			nodes := testbed.StartCluster(t, 3).Servers()
			var registry discoverytest.Backend
			old, next := discovery.Server{URL: nodes[0].URL()}, discovery.Server{URL: nodes[1].URL(), Priority: 1}
			registry.Set(old, next)
			upstream := failover.Config{Backends: []discovery.Backend{&registry}, MoveWindow: 20 * time.Millisecond, Stagger: time.Minute}
			if reason == selector.ReasonRebalance {
				upstream.Rebalance = 50 * time.Millisecond
			}
			moves := events[failover.Moved](&upstream)
			nc := stock(t, listen(t, relay.Config{Upstream: upstream}).URL(), nats.Name("orders"), nats.CustomInboxPrefix("my.inbox"))
			verify := exchange(t, nc, connect(t, nodes[2].URL()))

			switch reason {
			case selector.ReasonLameDuck:
				nodes[0].LameDuck()
			case selector.ReasonDraining:
				old.Draining = true
			default:
				old.Priority = 2
			}
			registry.Set(old, next)
			moved := testbed.Receive(t, moves)
			servedBy(t, nc, nodes[1])
			verify()
			assert.Equal(t, []string{string(reason), next.URL}, []string{string(moved.Reason), moved.To.URL})
			require.NoError(t, moved.Fallback)
			assert.True(t, moved.Seamless)
			assert.Regexp(t, `^moved client=orders@127\.0\.0\.1:\d+ `, moved.String())
		})
	}
}

func TestJetStreamClientGoesOnThroughARollingRestart(t *testing.T) {
	t.Parallel()
	cluster := natscouttest.NewCluster(t, natscouttest.Config{JetStream: true, Options: jsbed.LongGrace()})
	bystander := cluster.AddBystander()
	feed := jsbed.StartFeed(t, connect(t, bystander, nats.NoReconnect()), 4*jsbed.DefaultInterval)
	nc := stock(t, listen(t, relay.Config{Upstream: failover.Config{Backends: []discovery.Backend{cluster.Backend()}}}).URL())
	defer nc.Close() // The clean-up of the nodes that the roll starts comes before the client's.
	app := feed.StartApp(t, nc, jsbed.AppConfig{Name: "relayed"})
	verify := exchange(t, nc, connect(t, bystander, nats.NoReconnect()))
	for _, s := range cluster.Servers() {
		jsbed.StopOnceEmpty(t, s)
		s.Replace()
	}
	verify()
	app.Finish(testbed.Patience + 10*time.Second).RequireNoStall(t) // That outlasts AckWait.
}

func TestClientThatSignedANonceIsReportedWhereItLands(t *testing.T) {
	operator := testbed.NewOperator(t)
	user := operator.NewUser()
	var servers []discovery.Server
	urls := map[string]string{}
	for range 6 {
		s := testbed.StartServer(t, operator.Option())
		servers, urls[s.ID()] = append(servers, discovery.Server{URL: s.URL()}), s.URL()
	}
	var registry discoverytest.Backend
	registry.Set(servers...)
	upstream := failover.Config{Backends: []discovery.Backend{&registry}, MoveWindow: time.Millisecond}
	moves := events[failover.Moved](&upstream)
	nc := connect(t, listen(t, relay.Config{Upstream: upstream}).URL(), nats.UserJWTAndSeed(user.JWT, user.Seed))

	for i := range 4 {
		from := urls[nc.ConnectedServerId()]
		for j := range servers {
			servers[j].Draining = servers[j].Draining || servers[j].URL == from
		}
		registry.Set(servers...)
		moved := testbed.Receive(t, moves)
		testbed.Eventually(t, func() bool { return nc.Stats().Reconnects == uint64(i+1) && nc.Flush() == nil })
		assert.Equal(t, fmt.Sprint(from, " to ", urls[nc.ConnectedServerId()]), fmt.Sprint(moved.From.URL, " to ", moved.To.URL))
		assert.False(t, moved.Seamless)
	}
}

func TestClientMovesBehindABalancer(t *testing.T) {
	nodes := testbed.StartCluster(t, 3, testbed.NoAdvertise()).Servers()
	balancer := testbed.StartBalancer(t, nodes[0].URL(), nodes[0].URL(), nodes[1].URL())
	upstream := failover.Config{Backends: []discovery.Backend{static.New(balancer.URL())}, MoveWindow: 20 * time.Millisecond}
	nc := stock(t, listen(t, relay.Config{Upstream: upstream}).URL())
	verify := exchange(t, nc, connect(t, nodes[2].URL()))
	nodes[0].LameDuck()
	servedBy(t, nc, nodes[1])
	verify()
}
