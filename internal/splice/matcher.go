package splice

import (
	"bytes"
	"hash/maphash"
	"maps"
	"slices"
	"time"
)

const (
	// An epoch lasts for at least one round and this long.
	epochLength = 10 * time.Millisecond
	// window is how many epochs in a row the links must agree on.
	window = 3
	// streak is how many equal samples settle a repeated message.
	streak = 4
	// repeatPatience is how long repeated messages get to settle.
	repeatPatience = 500 * time.Millisecond

	// After the swap, a copy that the new link owes is dropped for this long.
	twinPatience = 5 * time.Second
	// A message from the first moments of the overlap most likely has no copy,
	// and waiting long for one would drop a later message with the same content.
	strayPatience = 250 * time.Millisecond
	firstEpochs   = 2

	maxEarlyBytes = 32 << 20
	maxTallies    = 500_000
)

// matcher pairs the copies of messages that plain subscriptions get on both
// links. NATS messages have no identity, so it counts by content. Every copy
// from the old link is delivered; one from the new link is delivered, after the
// swap, only if the old link brought fewer.
//
// That would be exact if both links had started at the same message. They have
// not: at first the old link gets messages that the new one never will, and the
// new one may get some that are long delivered. The matcher therefore waits for
// a window of time whose messages have all come on both links. By then the new
// link has brought all its stale ones, so it waits for a second such window, and
// disregards the differences from before that. Content that recurs on both sides
// of that moment is settled by sampling its difference while no copy is on its way.
type matcher struct {
	seed    maphash.Seed
	tallies map[uint64]*tally

	early      []*early // in the order of arrival
	earlyBytes int

	epochs     []epoch
	epochStart time.Time
	start      time.Time

	round            int
	touched, resting []*tally // in this round, and in the last
	repeated         []*tally
	earliest         int // the epoch from which a first window may start
	caughtUp         int // the epoch after that in which a first window was found
	from             int // the first epoch of the second window

	owed    int // copies that the new link has yet to bring, after the swap
	swapped time.Time
}

// tally counts the copies of one content for one subscription.
type tally struct {
	sub          *sub
	onOld, onNew int
	credit       int      // the old link is ahead by this many
	waiting      []*early // or the new one by these

	first, last, round int // epochs and round of arrivals
	sample, samples    int
	settled, repeated  bool
	ended              bool // its subscription had, by the swap
}

// early is a message that the new link brought first.
type early struct {
	frame []byte // nil once it is not to be delivered
	sub   *sub
	epoch int
}

type epoch struct {
	open []*tally // last seen in this epoch, and perhaps unbalanced
	busy bool
}

func newMatcher(now time.Time) *matcher {
	return &matcher{seed: maphash.MakeSeed(), tallies: map[uint64]*tally{}, epochs: make([]epoch, 1), start: now, round: 1, earliest: 1}
}

func (m *matcher) epoch() int { return len(m.epochs) - 1 }

func (m *matcher) overflowed() bool {
	return m.earlyBytes > maxEarlyBytes || len(m.tallies) > maxTallies
}

// hurried reports whether rounds are needed back to back.
func (m *matcher) hurried() bool { return len(m.repeated) > 0 }

func (m *matcher) touch(s *sub, frame []byte) *tally {
	key, now := maphash.Bytes(m.seed, frame), m.epoch()
	t := m.tallies[key]
	if t == nil {
		t = &tally{sub: s, first: now, last: -1}
		m.tallies[key] = t
	}
	if t.last != now {
		t.last, m.epochs[now] = now, epoch{open: append(m.epochs[now].open, t), busy: true}
	}
	if t.round != m.round {
		t.round, m.touched = m.round, append(m.touched, t)
	}
	if !t.repeated && (t.onOld > 1 || t.onNew > 1) {
		t.repeated, m.repeated = true, append(m.repeated, t)
	}
	return t
}

func (m *matcher) fromOld(s *sub, frame []byte) {
	t := m.touch(s, frame)
	if t.onOld++; len(t.waiting) == 0 {
		t.credit++
		return
	}
	m.drop(t.waiting[0])
	t.waiting = t.waiting[1:]
}

func (m *matcher) fromNew(s *sub, frame []byte) {
	t := m.touch(s, frame)
	if t.onNew++; t.credit > 0 {
		t.credit--
		return
	}
	e := &early{frame: bytes.Clone(frame), sub: s, epoch: m.epoch()}
	t.waiting, m.early, m.earlyBytes = append(t.waiting, e), append(m.early, e), m.earlyBytes+len(frame)
}

func (m *matcher) drop(list ...*early) {
	for _, e := range list {
		e.frame, m.earlyBytes = nil, m.earlyBytes-len(e.frame)
	}
}

// endRound notes that a probe has gone round both links, and reports whether
// they are now in step.
func (m *matcher) endRound(now time.Time) bool {
	for _, t := range m.resting {
		if t.round != m.round { // no copy came while the probe was out
			m.sample(t)
		}
	}
	m.resting, m.touched, m.round = m.touched, m.resting[:0], m.round+1

	if now.Sub(m.epochStart) < epochLength {
		return false
	}
	m.epochs, m.epochStart = append(m.epochs, epoch{}), now
	m.early = slices.DeleteFunc(m.early, func(e *early) bool { return e.frame == nil })
	switch {
	case m.caughtUp == 0 && m.findWindow(m.earliest) > 0:
		m.caughtUp = m.epoch()
	case m.caughtUp > 0 && m.from == 0:
		m.from = m.findWindow(m.caughtUp)
	}
	return m.from > 0 && m.repeatsSettled(now)
}

func (m *matcher) sample(t *tally) {
	if difference := t.credit - len(t.waiting); difference != t.sample {
		t.sample, t.samples = difference, 0
	}
	if t.samples++; t.samples >= streak && t.onNew > 0 && !t.settled {
		m.drop(t.waiting...)
		t.credit, t.waiting, t.settled = 0, nil, true
	}
}

// findWindow returns the first epoch, from earliest on, of a window on which the
// links agree, or 0.
func (m *matcher) findWindow(earliest int) int {
	clean, owing := make([]bool, m.epoch()), false
	for i := range clean {
		e := &m.epochs[i]
		e.open = slices.DeleteFunc(e.open, func(t *tally) bool {
			// A subscription made in mid-move has first moments of its own.
			return t.last != i || t.credit+len(t.waiting) == 0 || t.sub.gone || t.sub.since > 0 && i < t.sub.since+firstEpochs
		})
		clean[i] = len(e.open) == 0
		owing = owing || i < len(clean)-1 && slices.ContainsFunc(e.open, func(t *tally) bool { return t.credit > 0 && !t.stray() })
	}
	for from := earliest; from+window <= len(clean); from++ {
		// Silence proves nothing while the new link owes copies.
		busy := slices.ContainsFunc(m.epochs[from:from+window], func(e epoch) bool { return e.busy })
		if !slices.Contains(clean[from:from+window], false) && (busy || !owing) {
			return from
		}
	}
	return 0
}

// repeatsSettled reports whether there is no more to learn about content that
// recurs across the start of the window.
func (m *matcher) repeatsSettled(now time.Time) bool {
	m.repeated = slices.DeleteFunc(m.repeated, func(t *tally) bool { return t.settled || t.sub.gone || t.first >= m.from })
	return !slices.ContainsFunc(m.repeated, func(t *tally) bool {
		return t.last >= m.from && (t.onNew == 0 || now.Sub(m.start) < repeatPatience)
	})
}

// disownYoung drops what only the new link has brought in the first moments of
// a subscription made in mid-move. It is from before that began on the old link,
// or else the old link is about to bring it.
func (m *matcher) disownYoung() {
	for _, t := range m.tallies {
		if len(t.waiting) > 0 && t.sub.since > 0 && t.waiting[0].epoch < t.sub.since+firstEpochs {
			m.drop(t.waiting...)
			t.waiting = nil
		}
	}
}

// startOver discards the windows found so far.
func (m *matcher) startOver() { m.earliest, m.caughtUp, m.from = m.epoch()+1, 0, 0 }

// owedBySub counts the copies that the new link is sure to bring yet.
func (m *matcher) owedBySub() map[*sub]int {
	owed := map[*sub]int{}
	for _, t := range m.tallies {
		if t.credit > 0 && !t.stray() {
			owed[t.sub] += t.credit
		}
	}
	return owed
}

// swap returns, in order, the messages that only the new link has brought.
// Where the counts leave doubt, a message is lost and not repeated.
func (m *matcher) swap(now time.Time) []*early {
	m.swapped = now
	maps.DeleteFunc(m.tallies, func(_ uint64, t *tally) bool {
		if len(t.waiting) > 0 && t.waiting[0].epoch < m.from {
			m.drop(t.waiting...)
		}
		m.owed, t.ended = m.owed+t.credit, t.sub.gone
		return t.credit == 0
	})
	only := slices.DeleteFunc(m.early, func(e *early) bool { return e.frame == nil })
	m.early, m.epochs, m.touched, m.resting, m.repeated = nil, nil, nil, nil, nil
	return only
}

func (t *tally) stray() bool { return t.last < t.sub.since+firstEpochs }

// isStray says that a copy is unlikely, which only a window can have shown.
func (m *matcher) isStray(t *tally) bool { return m.from > 0 && t.stray() }

// isTwin reports whether the old link has delivered a message that the new one
// brings after the swap.
func (m *matcher) isTwin(frame []byte, now time.Time) bool {
	t := m.tallies[maphash.Bytes(m.seed, frame)]
	if t == nil || t.credit == 0 || m.isStray(t) && now.Sub(m.swapped) > strayPatience {
		return false
	}
	t.credit, m.owed = t.credit-1, m.owed-1
	return true
}

// spent reports whether no more twins are to be expected.
func (m *matcher) spent(now time.Time) bool {
	since := now.Sub(m.swapped)
	if since > strayPatience && since <= twinPatience {
		for _, t := range m.tallies {
			if t.credit > 0 && !t.ended && !m.isStray(t) {
				return false
			}
		}
	}
	return m.owed == 0 || since > strayPatience
}
