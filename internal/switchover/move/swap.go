package move

import (
	"cmp"
	"slices"
	"time"
)

// oldLink is the state of the old link after the swap. It goes on for the subscriptions that
// the new link cannot serve alone yet.
type oldLink struct {
	swappedAt time.Time
	step      oldStep
	leftAt    time.Time
	lost      bool
	wakeAt    time.Time
}

type oldStep int

const (
	keeping oldStep = iota
	leaving         // Its subscriptions have been ended, and its PONG is to come.
	left
)

func (m *Machine) swap() {
	var doubt error
	m.state, m.old.swappedAt, m.do.Swap = Swapped, m.now, true
	m.do.Release, doubt = m.ledger.cut(m.now)
	if !m.plan.HandOver {
		m.fallback = cmp.Or(m.fallback, doubt)
	}
}

// afterSwap follows each event. It ends the move once no copy is expected, so that a message
// which is published after that is never taken for one.
func (m *Machine) afterSwap() {
	passed := func(t time.Time) bool { return !m.now.Before(t) }
	patience := maxLag
	if !m.compares {
		patience = skew + m.ledger.lag
	}

	if m.state == Swapped && (m.ledger.expected == 0 || passed(m.old.swappedAt.Add(patience))) {
		if m.compares && (m.ledger.expected > 0 || m.ledger.lag > maxLag) {
			m.fallback = cmp.Or(m.fallback, ErrLag)
		}
		m.state, m.do.Report = Done, true
		m.ledger.forgetAllButKept()
	}

	o := &m.old
	if o.step == keeping && (o.lost || passed(m.keepUntil())) {
		o.step, m.do.LeaveOld, m.do.Ping[Old], m.pongs = leaving, true, true, 1
	}
	if o.step == leaving && m.pongs == 0 && m.state == Done {
		o.step, o.leftAt = left, m.now
		m.ledger.cutKept(m.now)
	}
	m.do.Finish = o.step == left && (m.ledger.expected == 0 || passed(o.leftAt.Add(patience)))
	m.wakeAfterSwap(patience)
}

// wakeAfterSwap asks for a tick at the first time for which the move still waits.
func (m *Machine) wakeAfterSwap(patience time.Duration) {
	o := &m.old
	var due []time.Time
	if m.state == Swapped {
		due = append(due, o.swappedAt.Add(patience))
	}
	if o.step == keeping {
		due = append(due, m.keepUntil())
	}
	if o.step == left && !m.do.Finish {
		due = append(due, o.leftAt.Add(patience))
	}
	if len(due) == 0 {
		return
	}
	if first := slices.MinFunc(due, time.Time.Compare); !first.Equal(o.wakeAt) {
		o.wakeAt, m.do.Wake = first, first
	}
}

// keepUntil returns when the old link's last subscription can go.
func (m *Machine) keepUntil() time.Time {
	until := m.ledger.keepUntil()
	if until.IsZero() {
		return m.old.swappedAt
	}
	return until.Add(min(m.ledger.lag, maxLag))
}
