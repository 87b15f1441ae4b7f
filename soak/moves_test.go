package soak

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
)

var moveChecks = []struct {
	name  string
	check func(moveBed)
}{
	{"replies with allow_responses", checkReplies},
	{"a draining queue worker", checkDrainingWorker},
	{"a smaller max_payload", checkSmallerPayload},
	{"deadlines", checkDeadlines},
	{"traced messages", checkTracedMessages},
}

// checkMoves runs each check in both modes, with its peer on n.
func checkMoves(w *world, n *node) {
	for _, c := range moveChecks {
		for _, mode := range []string{"ordinary", "seamless"} {
			w.t.Run(c.name+", "+mode, func(t *testing.T) {
				c.check(moveBed{T: t, servers: w.servers, peerNode: n, seamless: mode == "seamless"})
			})
		}
	}
}

// checkReplies expects a reply to each request that reached the service. Others
// may be lost, because a user who cannot publish probes cannot overlap two links.
func checkReplies(b moveBed) {
	peer, m := b.connectPeer(), b.connectMover(replyOnlyUser)
	var handled, answered numberSet
	service, err := m.Subscribe("moves.service", func(request *nats.Msg) {
		handled.addMsg(request)
		// A slow reply is still owed when the move ends. A failure shows as a missing reply.
		time.AfterFunc(100*time.Millisecond, func() { _ = request.Respond(request.Data) })
	})
	require.NoError(b, err)
	replies, err := peer.Subscribe(nats.NewInbox()+".*", answered.addMsg)
	require.NoError(b, err)
	inbox := replies.Subject[:len(replies.Subject)-1]

	stop := b.sendNumbers(func(number []byte) error { return peer.PublishRequest(service.Subject, inbox+string(number), number) })
	for range 2 {
		handled.awaitMore(b.T)
		m.requireMove()
	}
	handled.awaitMore(b.T)
	stop()
	answered.assertCovers(b.T, &handled, "replies were refused or lost")
}

// checkDrainingWorker drains at several points of a move. A second worker stays,
// so that each job has somewhere to go.
func checkDrainingWorker(b moveBed) {
	peer, m := b.connectPeer(), b.connectMover("worker")
	// Jobs on the slow link can arrive after the fast one has confirmed the drain.
	m.proxies[0].Delay(8 * time.Millisecond)
	var done numberSet
	_, err := peer.QueueSubscribe("moves.jobs", "workers", done.addMsg)
	require.NoError(b, err)
	// A subscription that stays keeps every move as long as the one that is timed.
	_, err = m.SubscribeSync("moves.idle")
	require.NoError(b, err)

	stop := b.sendNumbers(func(number []byte) error { return peer.Publish("moves.jobs", number) })
	start := time.Now()
	m.requireMove()
	// The drains are spread evenly over the length of that move, from a random point.
	const drains = 6
	gap := time.Since(start) / drains
	for after := rand.N(gap); after < drains*gap; after += gap {
		var own numberSet
		worker, err := m.QueueSubscribe("moves.jobs", "workers", func(job *nats.Msg) {
			own.addMsg(job)
			done.addMsg(job)
		})
		require.NoError(b, err)
		own.awaitMore(b.T)
		drained := make(chan error, 1)
		time.AfterFunc(after, func() { drained <- worker.Drain() })
		m.requireMove()
		require.NoError(b, testbed.Receive(b, drained))
		testbed.Eventually(b, func() bool { return !worker.IsValid() }, "the drain did not end")
	}
	done.assertCovers(b.T, stop(), "jobs were lost")
}

// checkSmallerPayload publishes a large message before each small one, while it
// moves to a server that takes only the small ones.
func checkSmallerPayload(b moveBed) {
	const limit = 1024
	cluster := testbed.StartCluster(b.T, 1)
	large, small := cluster.Servers()[0], cluster.Add(func(o *server.Options) { o.MaxPayload = limit })
	// The smaller server's proxy is frozen at first, so the client starts on the other.
	proxy := testbed.StartProxy(b.T, small.HostPort())
	proxy.Freeze()
	peer, m := b.connectPlain(large.URL()), b.connect([]discovery.Server{{URL: large.URL()}, {URL: proxy.URL()}}, nil)
	proxy.Thaw()
	var received numberSet
	_, err := peer.Subscribe("small", received.addMsg)
	require.NoError(b, err)
	b.awaitInterest(b.connectPlain(small.URL()), peer)

	stop := b.sendNumbers(func(number []byte) error {
		_ = m.Publish("large", make([]byte, 2*limit)) // refused once nats.go knows the new limit
		return m.Publish("small", number)
	})
	received.awaitMore(b.T)
	m.requireMove()
	received.awaitMore(b.T)
	received.assertCovers(b.T, stop(), "small messages were lost")
}

// checkDeadlines lets deadlines pass at several points of a move, and then while
// the old server is silent.
func checkDeadlines(b moveBed) {
	m := b.connectMover("hurried")
	m.eachProxy(func(p *testbed.Proxy) { p.Delay(2 * time.Millisecond) })
	_, err := m.SubscribeSync("moves.idle")
	require.NoError(b, err)
	on := m.ConnectedUrl()
	moveWithin := func(limit time.Duration, afterwards func()) {
		require.Equal(b, on, m.ConnectedUrl(), "the client moved after Move had returned")
		ctx, cancel := context.WithTimeout(b.Context(), limit)
		defer cancel()
		start := time.Now()
		err := m.Move(ctx)
		assert.Less(b, time.Since(start), limit+timeout, "Move outlasted a deadline of %v", limit)
		afterwards()
		require.NoError(b, m.FlushTimeout(*bound))
		assert.Equal(b, err == nil, m.ConnectedUrl() != on, "whether the client moved, when Move returned %v for a deadline of %v", err, limit)
		on = m.ConnectedUrl()
	}
	for _, milliseconds := range []time.Duration{0, 3, 10, 20, 40, 80} {
		moveWithin(milliseconds*time.Millisecond, func() {})
	}
	m.eachProxy(func(p *testbed.Proxy) {
		if p.URL() == on {
			p.Freeze()
		}
	})
	moveWithin(100*time.Millisecond, func() { m.eachProxy((*testbed.Proxy).Thaw) })

	// With both proxies frozen, this move is certain to be under way when it is cancelled.
	m.eachProxy((*testbed.Proxy).Freeze)
	ctx, cancel := context.WithCancel(b.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	require.ErrorIs(b, m.Move(ctx), context.Canceled)
	m.eachProxy((*testbed.Proxy).Thaw)
	m.requireMove()
}

// checkTracedMessages relies on the peer being on a third node: each route gives
// its copy of a traced message a different Nats-Trace-Hop header.
func checkTracedMessages(b moveBed) {
	peer, m := b.connectPeer(), b.connectMover("traced")
	var received numberSet
	_, err := m.Subscribe("moves.traced", received.addMsg)
	require.NoError(b, err)

	stop := b.sendNumbers(func(number []byte) error {
		return peer.PublishMsg(&nats.Msg{Subject: "moves.traced", Data: number, Header: nats.Header{server.MsgTraceDest: {"moves.traces"}}})
	})
	for range 2 {
		received.awaitMore(b.T)
		m.requireMove()
	}
	received.awaitMore(b.T)
	stop()
	assert.Zero(b, received.repeats.Load(), "traced messages arrived twice")
}
