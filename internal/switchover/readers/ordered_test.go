package readers

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	orderedPull = `{"config":{"ack_policy":"none","deliver_policy":"all","mem_storage":true}}`
	orderedPush = `{"config":{"ack_policy":"none","deliver_policy":"new","deliver_subject":"in","flow_control":true}}`
	createReply = `{"name":"c","delivered":{"stream_seq":20}}`
)

// reply reports whether the client gets it.
func (b *bench) reply(body string) bool {
	return !b.step(Replied{Frame: frame("MSG reply 9 %d\r\n%s\r\n", len(body), body)}).Hide
}

// recreation plays the cluster's part in one, and returns the request for the consumer.
func (b *bench) recreation(t *testing.T) string {
	b.pass(deleteTime)
	b.asked(t, "DELETE.s.c")
	q := b.asked(t, "CREATE.s")
	b.step(Answered{Question: q, Data: []byte(createReply)})
	return string(q.Data)
}

func TestAnOrderedPullConsumerGoesOnWithItsCount(t *testing.T) {
	b := newBench()
	b.request("CREATE.s.c.filter", "reply", orderedPull)
	b.reply(createReply)
	b.pull(pullOf10)
	b.deliver(41, 1)
	b.deliver(42, 2)
	require.False(t, b.status("409 Server Shutdown"))
	assert.JSONEq(t, `{"config":{"ack_policy":"none","deliver_policy":"by_start_sequence","opt_start_seq":43,"name":"c","mem_storage":true}}`, b.recreation(t))
	b.pass(0)
	assert.Equal(t, []string{"8"}, batches(b.take()))
	assert.Equal(t, "MSG s 1 $JS.ACK.s.c.1.43.3.0.0 0\r\n\r\n", b.deliver(43, 1))
	assert.Contains(t, b.receive("in", statusFrame("in", "100 Idle Heartbeat\r\nNats-Last-Consumer: 1")), "Nats-Last-Consumer: 3\r\n")
	assert.Equal(t, "MSG s 1 $JS.ACK.d.a.s.c.1.44.4.0.0 0\r\n\r\n", b.receive("in", frame("MSG s 1 $JS.ACK.d.a.s.c.1.44.2.0.0 0\r\n\r\n")))
}

func TestAnOrderedPullConsumerThatHasComeBackWithItsServerIsReplaced(t *testing.T) {
	b := newBench()
	b.request("CREATE.s.c.filter", "reply", orderedPull)
	b.reply(createReply)
	b.pull(pullOf10)
	b.deliver(41, 1)
	b.step(ClusterChanged{})
	b.pass(time.Second)
	b.step(Answered{Question: b.asked(t, "INFO.s.c"), Data: []byte(`{"name":"c","num_waiting":1}`)})
	b.take()
	b.pass(5 * time.Second)
	for _, q := range b.questions {
		assert.Equal(t, malformedPull, q.kind, "a consumer that holds the pull is left alone")
	}

	b.step(ClusterChanged{})
	b.pass(time.Second)
	b.step(Answered{Question: b.asked(t, "INFO.s.c"), Data: []byte(createReply)})
	assert.Contains(t, b.recreation(t), `"opt_start_seq":42`)
}

func TestAWatcherOfUpdatesIsNotGivenTheOldKeys(t *testing.T) {
	for _, call := range []string{"CREATE.s.c", "CREATE.s"} { // Some clients leave the name to the server.
		b := newBench()
		b.request(call, "reply", orderedPush)
		b.reply(createReply)
		b.step(ClusterChanged{})
		b.pass(time.Second)
		b.step(Answered{Question: b.asked(t, "$JS.FC.s.c."), Err: ErrNoResponders})
		assert.Contains(t, b.recreation(t), `"name":"c","opt_start_seq":21`)
		assert.Equal(t, []string{"in NATS/1.0 100 Idle Heartbeat Nats-Last-Consumer: 0 Nats-Last-Stream: 0"}, b.take())
		assert.Empty(t, b.deliver(20, 1), "an old key from a server that has returned")
	}
}

func TestAWatcherIsAskedDirectlyWhereNoRespondersCannotCome(t *testing.T) {
	b := newBench()
	b.request("CREATE.s.c", "reply", orderedPush)
	b.reply(createReply)
	b.step(ClusterChanged{})
	b.pass(time.Second)
	b.step(Answered{Question: b.asked(t, "$JS.FC.s.c."), Err: ErrNoAnswer})
	b.step(Answered{Question: b.asked(t, "$JS.FC.s.natscout."), Err: ErrNoAnswer})
	b.step(ClusterChanged{}) // What is known stands until the next answer.
	b.pass(time.Second)
	b.step(Answered{Question: b.asked(t, "MSG.NEXT.s.c"), Err: ErrNoAnswer})
	assert.Contains(t, b.recreation(t), `"opt_start_seq":21`)
}

func TestOtherConsumersAreNeverDeleted(t *testing.T) {
	for name, tc := range map[string]struct{ config, reply string }{
		"durable":      {strings.Replace(orderedPull, `"ack_policy"`, `"durable_name":"c","ack_policy"`, 1), createReply},
		"acknowledged": {strings.Replace(orderedPull, "none", "explicit", 1), createReply},
		"on disk":      {strings.Replace(orderedPull, "true", "false", 1), createReply},
		"replicated":   {orderedPull, `{"name":"c","cluster":{"replicas":[{}]}}`},
		"not new":      {orderedPull, `{"name":"c","delivered":{"consumer_seq":5}}`},
		"refused":      {orderedPull, `{"error":{"err_code":10012}}`},
	} {
		b := newBench()
		b.request("CREATE.s.c", "reply", tc.config)
		b.reply(tc.reply)
		b.pull(pullOf10)
		b.status("409 Server Shutdown")
		b.pass(time.Minute)
		assert.False(t, slices.ContainsFunc(b.questions, func(q Question) bool { return q.kind != info }), name)
	}
}

func TestALostRequestForAConsumerIsRepeatedAndThenMadeAnew(t *testing.T) {
	const again = "$JS.API.CONSUMER.CREATE.s.c reply " + orderedPull
	b := newBench()
	b.request("CREATE.s.c", "reply", orderedPull)
	b.pass(2 * time.Second)
	require.Empty(t, b.take(), "without a change in the cluster it is only slow")
	b.step(ClusterChanged{})
	b.pass(0)
	require.Empty(t, b.questions)
	require.Equal(t, []string{again}, b.take())
	b.pass(createTime + deleteTime)
	b.asked(t, "DELETE.s.c")
	require.Equal(t, []string{strings.Replace(again, "}}", `,"name":"c"}}`, 1)}, b.take())
	b.pass(maxCreateTime)
	assert.False(t, b.AwaitsReply())
	assert.Empty(t, b.consumers)
}

func TestARequestForAConsumerThatMeetsAnElectionIsRepeatedOnce(t *testing.T) {
	const noLeader = `{"error":{"err_code":10008}}`
	for _, second := range []string{createReply, noLeader} {
		b := newBench()
		b.request("CREATE.s.c", "reply", orderedPull)
		assert.False(t, b.reply(noLeader))
		assert.False(t, b.reply(noLeader), "each server answers")
		b.pass(longPause)
		require.Equal(t, []string{"$JS.API.CONSUMER.CREATE.s.c reply " + orderedPull}, b.take())
		assert.True(t, b.reply(second))
		b.pass(time.Minute)
		assert.Empty(t, b.take())
	}
}

func TestAnElectionIsNotHiddenIfTheRequestWillNotBeRepeated(t *testing.T) {
	for name, prevent := range map[string]func(*bench){
		"the user may not delete":             func(b *bench) { b.checks.refused[deletion] = true },
		"a later request has taken its place": func(b *bench) { b.request("CREATE.s.c", "later", orderedPull) },
	} {
		b := newBench()
		b.request("CREATE.s.c", "reply", orderedPull)
		prevent(b)
		assert.True(t, b.reply(`{"error":{"err_code":10008}}`), name)
	}
}

func TestADeletedConsumerThatReturnsWithItsServerIsNotHeard(t *testing.T) {
	b := newBench()
	b.request("CREATE.s.c", "reply", orderedPush)
	b.reply(createReply)
	b.deliver(21, 1)
	b.deliver(22, 2)
	b.step(ClusterChanged{})
	b.pass(time.Second)
	b.step(Answered{Question: b.asked(t, "$JS.FC.s.c."), Err: ErrNoResponders})
	b.recreation(t)
	require.Contains(t, b.deliver(23, 1), ".23.3.")
	assert.Empty(t, b.deliver(21, 1)+b.deliver(22, 2)+b.deliver(23, 3))
	assert.Empty(t, b.deliver(24, 4), "it has overtaken the new one")
	assert.Contains(t, b.deliver(24, 2), ".24.4.")

	b.take()
	assert.Empty(t, b.deliver(26, 4), "a delivery was lost")
	assert.Contains(t, b.recreation(t), `"opt_start_seq":25`)
}

func TestALostRequestWithNoNameIsRepeatedAndEachMessageComesOnce(t *testing.T) {
	const again = "$JS.API.CONSUMER.CREATE.s reply " + orderedPush
	b := newBench()
	b.step(ClusterChanged{})
	b.request("CREATE.s", "reply", orderedPush)
	b.pass(2 * lostCreateTime)
	require.Empty(t, b.questions)
	require.Equal(t, []string{again, again}, b.take())
	b.reply(createReply)
	assert.NotEmpty(t, b.deliver(21, 1))
	assert.Empty(t, b.deliver(21, 1), "the first request was only slow")
}

func TestAConsumerWhoseFirstDeliveriesDoNotComeIsMadeAnewOnce(t *testing.T) {
	b := newBench()
	b.step(ClusterChanged{})
	b.request("CREATE.s", "reply", orderedPush)
	b.reply(`{"name":"c","num_pending":3}`)
	b.pass(silentTime + tickEvery)
	b.recreation(t)
	b.take()
	b.pass(time.Minute)
	assert.False(t, slices.ContainsFunc(b.questions, func(q Question) bool { return q.kind == deletion }))
}
