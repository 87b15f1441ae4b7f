package splice

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// story is one move under traffic. Its seed fixes every delay and choice.
type story struct {
	*client
	t    *testing.T
	sent map[string]int // by publisher
}

var effort = flag.Uint64("effort", 1, "multiplies the number of seeds")

const (
	moveAt      = 20 * time.Millisecond
	trafficEnds = 250 * time.Millisecond
)

func eachSeed(t *testing.T, seeds uint64, latency, stall time.Duration, noEcho bool, tell func(story)) {
	t.Parallel()
	for seed := range seeds * *effort {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := story{newClient(newWorld(seed, latency, stall), noEcho), t, map[string]int{}}
			s.after(moveAt+s.within(moveAt), s.move)
			tell(s)
		})
	}
}

// repeat calls do at random intervals, once subscriptions have had time to
// spread, until the traffic ends.
func (s story) repeat(gap time.Duration, do func()) {
	s.until(trafficEnds, func() time.Duration { return s.within(2 * gap) }, do)
}

func (s story) until(end time.Duration, gap func() time.Duration, do func()) {
	var next func()
	last := s.now.Add(end)
	next = func() {
		if do(); s.now.Before(last) {
			s.after(gap(), next)
		}
	}
	s.after(moveAt/2, next)
}

// numbered has each node publish its name and a count on the subject a.
func (s story) numbered() {
	for _, n := range s.nodes {
		s.repeat(time.Millisecond, func() { n.publish("a", s.next(strconv.Itoa(n.id)), false) })
	}
}

func (s story) next(publisher string) string {
	s.sent[publisher]++
	return fmt.Sprint(publisher, ":", s.sent[publisher])
}

func (s story) publishOwn(subject string) {
	payload := s.next("own")
	s.write("PUB %s %d\r\n%s\r\n", subject, len(payload), payload)
}

// check asserts that each publisher's messages came at most once, and in order
// unless anyOrder, and returns how many did not come.
func (s story) check(sid string, anyOrder bool) (lost int) {
	got := map[string][]int{}
	for _, payload := range s.got[sid] {
		publisher, count, _ := strings.Cut(payload, ":")
		n, err := strconv.Atoi(count)
		require.NoError(s.t, err, "sid %s got %q", sid, payload)
		got[publisher] = append(got[publisher], n)
	}
	for publisher, sent := range s.sent {
		numbers := got[publisher]
		require.True(s.t, anyOrder || slices.IsSorted(numbers), "sid %s, publisher %s: order", sid, publisher)
		slices.Sort(numbers)
		require.Len(s.t, slices.Compact(slices.Clone(numbers)), len(numbers), "sid %s, publisher %s: duplicates", sid, publisher)
		lost += sent - len(numbers)
	}
	return lost
}

const hop = 300 * time.Microsecond

func TestPlainSubscriptionsGetEachMessageOnceAndInOrder(t *testing.T) {
	eachSeed(t, 20, hop, 0, false, func(s story) {
		s.write("SUB a 1\r\nSUB a 2\r\nSUB > 3\r\n")
		s.numbered()
		pings := 0
		s.repeat(time.Millisecond, func() {
			s.publishOwn("a")
			s.write("PING\r\n")
			pings++
		})
		s.run()

		require.Equal(s.t, 1, s.on, s.err)
		for _, sid := range []string{"1", "2", "3"} {
			assert.Zero(s.t, s.check(sid, false), "sid %s: lost", sid)
		}
		assert.Equal(s.t, pings, s.pongs)
		assert.Len(s.t, s.nodes[1].subs, 3)
	})
}

func TestStalledRoutesCauseNoDuplicates(t *testing.T) {
	eachSeed(t, 50, hop, 100*time.Millisecond, false, func(s story) {
		s.write("SUB a 1\r\nSUB a q 2\r\n")
		for _, n := range s.nodes { // other subscribers keep the routes full
			n.remote[interest{0, "a", ""}]++
			n.remote[interest{1, "a", ""}]++
			delete(n.remote, interest{n.id, "a", ""})
		}
		s.numbered()
		s.run()
		s.check("1", false)
		s.check("2", true)
	})
}

func TestQueueGroupBesideAPlainSubscription(t *testing.T) {
	eachSeed(t, 30, hop, 0, false, func(s story) {
		s.write("SUB a q 1\r\nSUB a 2\r\n")
		s.numbered()
		s.run()

		require.Equal(s.t, 1, s.on, s.err)
		assert.Zero(s.t, s.check("1", true))
		assert.Zero(s.t, s.check("2", false))
		assert.Len(s.t, s.nodes[1].subs, 2)
	})
}

// The probes show that the two servers know of each other's subscriptions, but
// not that a third node does.
func TestAThirdNodeGetsTimeToLearnOfTheNewServer(t *testing.T) {
	lagging := func(name string, tell func(story)) {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, 10, hop, 0, false, func(s story) {
				s.nodes[1].routes[2].lag = 40 * time.Millisecond
				tell(s)
				require.Equal(s.t, 1, s.on, s.err)
			})
		})
	}
	lagging("queue member", func(s story) {
		s.write("SUB a q 1\r\n")
		s.repeat(time.Millisecond, func() { s.nodes[2].publish("a", s.next("2"), false) })
		s.run()
		assert.Zero(s.t, s.check("1", true))
	})
	lagging("subscription for one reply", func(s story) {
		asked := 0
		s.repeat(time.Millisecond, func() {
			if s.on == 0 && (s.machine == nil || !s.machine.holding) {
				asked++
				inbox := fmt.Sprint("inbox", asked)
				s.write("SUB %s %d\r\nUNSUB %[2]d 1\r\n", inbox, asked)
				s.after(5*time.Millisecond, func() { s.nodes[2].publish(inbox, "reply", false) })
			}
		})
		s.run()
		assert.Len(s.t, s.got, asked)
	})
}

func TestHandingOverQueuesTakesNoTimeFromASlowMove(t *testing.T) {
	eachSeed(t, 3, hop, 0, false, func(s story) {
		s.write("SUB a q 1\r\n")
		s.nodes[1].routes[0].lag = settlePatience / 10 // each round takes this long
		s.run()
		require.Equal(s.t, 1, s.on, s.err)
	})
}

func TestNoCopyIsAwaitedForASubscriptionThatHasEnded(t *testing.T) {
	eachSeed(t, 5, hop, 0, false, func(s story) {
		s.write("SUB a 1\r\nUNSUB 1 1\r\n")
		s.nodes[1].routes[2].lag = time.Minute // so only the old link brings it
		s.after(2*moveAt+3*epochLength, func() { s.nodes[2].publish("a", "reply", false) })
		s.after(time.Second, func() {
			s.collect()
			assert.Nil(s.t, s.machine, "the next move would have to wait")
		})
		s.run()
		assert.Len(s.t, s.got["1"], 1)
	})
}

func TestLimitsAndChangesInMidMove(t *testing.T) {
	eachSeed(t, 10, hop, 0, false, func(s story) {
		s.numbered()
		limits := map[string]int{}
		for sid := range 30 {
			id, limit, begin := strconv.Itoa(sid), 1+s.rand.IntN(200), s.within(150*time.Millisecond)
			limits[id] = limit
			s.after(begin, func() { s.write("SUB a %s\r\nUNSUB %s %d\r\n", id, id, limit) })
			s.after(begin, func() { s.write("SUB a 10%s\r\n", id+"0") })
			s.after(begin+s.within(50*time.Millisecond), func() { s.write("UNSUB 10%s\r\n", id+"0") })
		}
		s.run()

		require.Equal(s.t, 1, s.on, s.err)
		for sid, limit := range limits {
			s.check(sid, false)
			s.check("10"+sid+"0", false)
			// nats.go discards what comes beyond the limit.
			assert.GreaterOrEqual(s.t, len(s.got[sid]), limit, "sid %s", sid)
		}
		assert.Empty(s.t, s.nodes[1].subs)
		assert.Empty(s.t, s.subs.subs)
	})
}

func TestNoEcho(t *testing.T) {
	eachSeed(t, 15, hop, 0, true, func(s story) {
		s.write("SUB a 1\r\nSUB a q 2\r\n")
		s.repeat(200*time.Microsecond, func() { s.publishOwn("a") })
		s.run()
		require.Equal(s.t, 1, s.on, s.err)
		assert.Empty(s.t, s.got)
	})
}

func TestIdenticalMessages(t *testing.T) {
	identical := func(t *testing.T, gap time.Duration, burst int, check func(s story, sent, got int)) {
		eachSeed(t, 15, hop/3, 0, false, func(s story) {
			s.write("SUB a 1\r\n")
			from, sent := s.nodes[s.rand.IntN(3)], 0
			s.until(3*trafficEnds, func() time.Duration { return gap }, func() {
				for range burst {
					from.publish("a", "same", false)
					sent++
				}
			})
			s.run()
			require.Equal(s.t, 1, s.on, s.err)
			check(s, sent, len(s.got["1"]))
		})
	}
	t.Run("with gaps, all arrive", func(t *testing.T) {
		identical(t, 2*time.Millisecond, 5, func(s story, sent, got int) { assert.Equal(s.t, sent, got) })
	})
	t.Run("without gaps, a few are lost", func(t *testing.T) {
		identical(t, 150*time.Microsecond, 1, func(s story, sent, got int) {
			assert.LessOrEqual(s.t, got, sent)
			assert.GreaterOrEqual(s.t, got, sent-8)
		})
	})
}

func TestClientStaysWhenTheNewLinkDies(t *testing.T) {
	stayedIn, fatal := map[phase]int{}, probing
	eachSeed(t, 48, hop, 0, false, func(s story) {
		s.write("SUB a 1\r\nSUB b q 2\r\n")
		s.numbered()
		s.repeat(time.Millisecond, func() { s.publishOwn("a") })
		fatal = (fatal + 1) % tail
		s.repeat(50*time.Microsecond, func() {
			if s.machine != nil && s.machine.phase == fatal {
				stayedIn[fatal]++
				s.loseNew()
			}
		})
		s.run()

		// Only once the old link has unsubscribed is there a gap.
		if lost := s.check("1", false); fatal != cutting {
			assert.Zero(s.t, lost)
		}
		assert.Len(s.t, s.nodes[s.on].subs, 2)
		assert.Contains(s.t, s.got["1"], fmt.Sprint("own:", s.sent["own"]))
	})
	assert.Len(t, stayedIn, int(tail), "every phase has been hit")
}

func TestBacklogThatDoesNotClearEndsTheMove(t *testing.T) {
	eachSeed(t, 3, hop, 0, false, func(s story) {
		s.write("SUB a 1\r\n")
		s.nodes[2].routes[1].last = s.now.Add(time.Minute)
		s.numbered()
		s.run()
		require.ErrorIs(s.t, s.err, errBacklog)
		assert.Zero(s.t, s.on)
		assert.Zero(s.t, s.check("1", false))
	})
}

func TestMemoryIsBounded(t *testing.T) {
	s := newClient(newWorld(1, hop, 0), false)
	s.write("SUB a 1\r\n")
	s.after(time.Millisecond, s.move)
	s.after(10*time.Millisecond, func() { // only the new link brings these
		for i := 0; s.machine.phase == overlap; i++ {
			require.Less(t, i, 2*maxEarlyBytes>>20)
			s.feed(1, fmt.Appendf(nil, "MSG a 1 %d\r\n%s\r\n", 1<<20, strings.Repeat("x", 1<<20)))
			s.machine.tick(s.now)
		}
	})
	s.run()
	require.ErrorIs(t, s.err, errBacklog)
}

func TestBacklogIsNotDeliveredAgainAfterTheOrdinaryMove(t *testing.T) {
	eachSeed(t, 3, hop, 0, false, func(s story) {
		s.write("SUB a 1\r\n")
		s.nodes[2].remote[interest{1, "a", ""}]++ // another subscriber
		s.after(2*moveAt+5*time.Millisecond, func() { s.nodes[2].routes[1].last = s.now.Add(settlePatience + time.Second) })
		s.numbered()
		s.after(settlePatience+time.Second/2, func() {
			require.ErrorIs(s.t, s.err, errBacklog)
			s.hangUp(0)
			s.subs = table{subs: map[string]*sub{}}
			s.machine, s.on, s.cut[1] = s.machine.sequel(&s.subs), 1, false
			s.write("SUB a 1\r\n")
		})
		s.run()
		assert.Zero(s.t, s.check("1", false))
	})
}

func TestApplicationSeesNoRefusalOfAProbe(t *testing.T) {
	const refusal = "-ERR 'Permissions Violation for Publish to \"probe.new\"'\r\n"
	now := time.Unix(0, 0)
	m := newMachine(&table{}, options{probe: "probe"}, now)
	m.tick(now.Add(time.Millisecond)) // a second probe leaves before the first is refused
	m.fromOld([]byte(refusal), now)
	m.fromNew([]byte("PONG\r\n"), now)
	m.take()
	require.ErrorContains(t, m.err, "refused the probe")

	later := now.Add(time.Minute)
	require.False(t, m.over(later))
	m.fromOld([]byte(refusal), later)
	assert.True(t, m.over(later))
	assert.Empty(t, m.toApp)
}
