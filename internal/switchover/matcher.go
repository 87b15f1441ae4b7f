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
	// window is how long the links must agree. It takes longWindow where the
	// evidence is weak, or where a mistake would lose a message.
	window     = 20 * time.Millisecond
	longWindow = 250 * time.Millisecond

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
	extras    int                   // contents that the new link has repeated, and the old had not
	lastPair  int                   // the latest interval with a copy that is paired
	arrivals  []arrival             // by the new link, in order
	keptBytes int

	// The move sets these as it goes. They stay 0 in a hand-over.
	joinRound  int  // the first interval in which the new link should bring everything
	staleEnd   int  // before this one, what only the new link has brought is old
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

	if link == newLink && len(c.rounds[newLink]) == 2 && len(c.rounds[oldLink]) < 2 {
		m.extras++
	}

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

// onlyBy returns the intervals, in order and from the given one on, of the messages
// that only link has brought. Identical messages are no evidence, and are left out.
func (m *matcher) onlyBy(link, first int) (rounds []int) {
	for c := range m.uneven {
		if own := c.rounds[link]; len(own) > 0 && own[0] >= first && !c.sub.ended {
			rounds = append(rounds, own[0])
		}
	}
	slices.Sort(rounds)
	return slices.Compact(rounds)
}

// run is a stretch of intervals, from first up to end.
type run struct{ first, end int }

// agreement returns the first run, from the given interval on, in which no copy is
// missing and which enough accepts.
func (m *matcher) agreement(first int, missing []int, enough func(r run, length time.Duration) bool) (run, bool) {
	for _, end := range append(missing, m.rounds()) {
		r := run{first, min(end, m.rounds())}
		if r.end > r.first && enough(r, m.began[r.end].Sub(m.began[r.first])) {
			return r, true
		}
		first = max(first, r.end+1)
	}
	return run{}, false
}

// newHasCaughtUp reports whether the new link has brought all that the old one did
// in a window from the given interval on. Each publisher's messages come in order,
// so it has then also brought all that it had from before.
//
// That holds only for publishers that were active in the window. So while a copy is
// missing, it takes a long window if the copy is older than the window, or if no
// message has come by both links.
func (m *matcher) newHasCaughtUp(first int) bool {
	missing := m.onlyBy(oldLink, first)
	_, ok := m.agreement(first, missing, func(r run, length time.Duration) bool {
		weak := len(missing) > 0 && (missing[0] < r.first || m.lastPair < first)
		recent := r.end >= m.rounds()-1 || time.Since(m.began[r.end]) < window/2
		return length >= window && recent && !weak || length >= longWindow
	})
	return ok
}

// oldHasCaughtUp reports whether the old link has brought all that the new one did
// before the interval end. What it has passed over for a long window, it delivered
// before the count began.
func (m *matcher) oldHasCaughtUp(end int) bool {
	missing := m.onlyBy(newLink, m.staleEnd)
	if len(missing) == 0 || missing[0] >= end {
		return true
	}
	r, ok := m.agreement(end, missing, func(_ run, length time.Duration) bool { return length >= longWindow })
	m.staleEnd = max(m.staleEnd, r.first)
	return ok
}

// headStart returns how many copies of c the old link has brought that the new one
// never will, less those that the new one has brought from before the count began.
// In doubt it errs on the low side, which loses a message and repeats none.
func (m *matcher) headStart(c *content) int {
	if !c.repeats() {
		switch byOld, byNew := c.rounds[oldLink], c.rounds[newLink]; {
		case len(byNew) == 0 && byOld[0] < m.joinRound:
			return 1
		case len(byOld) == 0 && byNew[0] < m.staleEnd:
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
	possible, _ := slices.BinarySearch(c.rounds[oldLink], m.joinRound)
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
