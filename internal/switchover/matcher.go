package switchover

import (
	"bytes"
	"iter"
	"slices"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

// The two links of a move.
const (
	oldLink = iota
	newLink
)

const (
	// window is how long the links must agree. If it has no message to show that
	// by, and one is missing from before, it takes silentWindow.
	window       = 20 * time.Millisecond
	silentWindow = 250 * time.Millisecond

	maxKeptBytes = 32 << 20
	maxArrivals  = 500_000
)

// matcher pairs the copies of the messages that plain subscriptions get on both
// links. NATS messages have no identity, so it counts them by content. Every copy
// from the old link is delivered at once. One from the new link is delivered, at
// the swap, only if the old link has brought fewer.
//
// That would be exact if both links had started at the same message. They have
// not: at first the old link brings messages that the new one never will, and the
// new one may bring some that were delivered before the count began. The matcher
// tells those from messages that are merely late by the rounds of the move, which
// divide both links into the same numbered intervals.
type matcher struct {
	began []time.Time // the start of each interval
	round [2]int      // the interval that each link is in

	contents  map[fingerprint]*content
	uneven    map[*content]struct{} // those that have come once, by one link
	repeats   bool                  // some content has come twice by one link
	lastPair  int                   // the latest interval with a copy that is paired
	arrivals  []arrival             // by the new link, in order
	keptBytes int

	// The move sets these as it goes. They stay 0 in a hand-over.
	joined     int  // the first interval in which the new link should bring everything
	caughtUp   int  // the first in which it brings nothing from before the count
	sampleFrom int  // the first round at which identical messages are compared
	probed     bool // probes have marked the intervals
}

// content is all messages of one subscription that cannot be told apart.
type content struct {
	sub    *subscription
	rounds [2][]int // the interval of each copy, by link
	frame  []byte   // kept while a copy from the new link may have to be delivered
	keep   int      // at the swap: copies from the new link from this one on are delivered
}

func (c *content) repeats() bool { return len(c.rounds[oldLink]) > 1 || len(c.rounds[newLink]) > 1 }

// lead returns how many more copies the old link than the new had brought by a round.
func (c *content) lead(round int) int {
	byOld, _ := slices.BinarySearch(c.rounds[oldLink], round)
	byNew, _ := slices.BinarySearch(c.rounds[newLink], round)
	return byOld - byNew
}

type arrival struct {
	content *content
	index   int // among that content's copies
}

func newMatcher() *matcher {
	return &matcher{began: []time.Time{time.Now()}, contents: map[fingerprint]*content{}, uneven: map[*content]struct{}{}}
}

func (m *matcher) rounds() int { return len(m.began) - 1 }

func (m *matcher) beginRound() int {
	m.began = append(m.began, time.Now())
	return m.rounds()
}

func (m *matcher) probeCame() bool { return m.round[newLink] == m.rounds() }

func (m *matcher) overflowed() bool {
	return m.keptBytes > maxKeptBytes || len(m.arrivals) > maxArrivals
}

// add counts a message that has come by one link.
func (m *matcher) add(link int, s *subscription, f *proto.Frame) {
	if link == newLink && m.overflowed() {
		return
	}
	key := fingerprintOf(f)
	c := m.contents[key]
	if c == nil {
		c = &content{sub: s}
		m.contents[key] = c
	}
	if link == newLink {
		m.arrivals = append(m.arrivals, arrival{c, len(c.rounds[newLink])})
	}
	c.rounds[link] = append(c.rounds[link], m.round[link])

	paired := !c.repeats() && len(c.rounds[1-link]) == 1
	switch {
	case paired:
		m.lastPair = max(m.lastPair, c.rounds[1-link][0])
		m.keptBytes -= len(c.frame)
		c.frame = nil
	case c.frame == nil && (link == newLink || c.repeats()):
		c.frame = bytes.Clone(f.Bytes)
		m.keptBytes += len(c.frame)
	}
	if paired || c.repeats() {
		delete(m.uneven, c)
	} else {
		m.uneven[c] = struct{}{}
	}
	m.repeats = m.repeats || c.repeats()
}

// onlyBy returns the intervals, in order, of the messages that only link has
// brought. Identical messages are no evidence, and are left out.
func (m *matcher) onlyBy(link int) (rounds []int) {
	for c := range m.uneven {
		if !c.sub.ended {
			rounds = append(rounds, c.rounds[link]...)
		}
	}
	slices.Sort(rounds)
	return slices.Compact(rounds)
}

// agreeFrom reports whether there is a window, from the given interval on, without
// any of the intervals in which a copy is missing.
func (m *matcher) agreeFrom(first int, missing []int) bool {
	for i, end := range append(missing, m.rounds()) {
		end = min(end, m.rounds())
		needed := window
		if i > 0 && m.lastPair < first {
			needed = silentWindow
		}
		if end > first && m.began[end].Sub(m.began[first]) >= needed {
			return true
		}
		first = max(first, end+1)
	}
	return false
}

// newHasCaughtUp reports whether the new link has brought all that the old one did
// in some window. Each publisher's messages come in order, so it has then also
// brought all that it had from before the count began.
func (m *matcher) newHasCaughtUp() bool {
	missing := slices.DeleteFunc(m.onlyBy(oldLink), func(round int) bool { return round < m.joined })
	return m.agreeFrom(m.joined, missing)
}

// oldHasCaughtUp reports whether the old link has brought all that it is going to
// of what the new one brought before m.caughtUp.
func (m *matcher) oldHasCaughtUp() bool {
	missing := m.onlyBy(newLink)
	return len(missing) == 0 || missing[0] >= m.caughtUp || m.agreeFrom(m.caughtUp, missing)
}

// headStart returns how many copies of c the old link has brought that the new one
// never will, less those that the new one has brought from before the count began.
// In doubt it errs on the low side, which loses a message and repeats none.
func (m *matcher) headStart(c *content) int {
	if !c.repeats() {
		switch byOld, byNew := c.rounds[oldLink], c.rounds[newLink]; {
		case len(byNew) == 0 && byOld[0] < m.joined:
			return 1
		case len(byOld) == 0 && byNew[0] < m.caughtUp:
			return -1
		}
		return 0
	}

	early := func(rounds []int) bool { return len(rounds) > 0 && rounds[0] < m.sampleFrom }
	if !early(c.rounds[oldLink]) && !early(c.rounds[newLink]) {
		return 0
	}
	// The lead at a round is the head start, give or take the copies that were on
	// their way. It is exact if most rounds agree on it.
	var leads []int
	for round := min(m.sampleFrom, m.rounds()); round <= m.rounds(); round++ {
		leads = append(leads, c.lead(round))
	}
	slices.Sort(leads)
	lead := leads[len(leads)/2]
	from, _ := slices.BinarySearch(leads, lead)
	to, _ := slices.BinarySearch(leads, lead+1)
	if 2*(to-from) <= len(leads) {
		lead = leads[len(leads)/8]
	}
	// A lead that is larger than the start can explain shows a route that lags.
	possible, _ := slices.BinarySearch(c.rounds[oldLink], m.joined)
	if !m.probed || lead > possible {
		return min(0, lead)
	}
	return lead
}

// finish adds to owed the copies that the new link has yet to bring, and yields in
// order the messages that only it has brought.
func (m *matcher) finish(owed *copies) iter.Seq2[*subscription, []byte] {
	for key, c := range m.contents {
		c.keep = len(c.rounds[oldLink]) - m.headStart(c)
		if !c.sub.ended {
			owed.add(key, c.keep-len(c.rounds[newLink]))
		}
	}
	return func(yield func(*subscription, []byte) bool) {
		for _, a := range m.arrivals {
			if a.index >= a.content.keep && !yield(a.content.sub, a.content.frame) {
				return
			}
		}
	}
}
