// Package liveness decides when a link's server is pinged, when it counts as silent, and when
// as dead. Any byte from the server is a sign of life.
//
// The kernel's TCP_USER_TIMEOUT cannot do this job. It does not notice a stopped process,
// whose kernel goes on acknowledging, and it can close the socket to a live peer that
// reads slowly.
//
// A [Machine] does no I/O and has no clock. It is told what the link has done since it last
// looked, so that no message has to pass through it.
package liveness

import "time"

const (
	// busyTick is the time between looks at a link that carries messages. One that has been
	// quiet for all of it is pinged.
	busyTick = 400 * time.Millisecond
	// busyTime is how long after its last message a link counts as idle.
	busyTime = 10 * time.Second
	// silentAfter, plus some round trips, is how long that PING may take before the server
	// counts as silent. With busyTick it bounds what a frozen server costs.
	silentAfter = 500 * time.Millisecond
	// calmTime is how long a silence that has ended by itself is remembered. A slow link or a
	// starved process has many, so from the second on each doubles silentAfter.
	calmTime = time.Minute
	// verifyTime, plus some round trips, is what a server gets if there is a doubt about it.
	verifyTime = 750 * time.Millisecond
)

// Observation is what has happened on a link since the last step.
type Observation struct {
	// Heard says that bytes have come, and Busy that messages have come or gone.
	Heard, Busy bool
	// Unread says that nobody reads the link, so that an answer could not be heard.
	Unread bool
	// Backlog is how long the server may need to get to the next PING, on a slow link.
	Backlog time.Duration
	// Doubt asks for a quick verdict.
	Doubt bool
	// Greeted is the good outcome of [Actions.Greet].
	Greeted bool
}

// Actions is what the caller of [Machine.Step] has to do.
type Actions struct {
	// Ping sends a PING.
	Ping bool
	// Greet, unless it is 0, is the time in which to see whether the server greets a second
	// connection. That tells a frozen server from one that is behind a backlog.
	Greet time.Duration
	// Wake is the time for the next step. If Idle is set, any traffic needs one at once.
	Wake time.Time
	Idle bool
}

// State is what is known of a server.
type State int

// The states, in order. Any byte leads back to Alive from the next two.
const (
	Alive State = iota
	Pinged
	Silent
	Dead
)

// Machine watches one link. It starts at its first step.
type Machine struct {
	// DeadAfter is how long a PING may go unanswered. An idle link is pinged after half of it.
	DeadAfter time.Duration
	// RTT is the link's round trip.
	RTT time.Duration

	state                   State
	heardAt, busyAt, wakeAt time.Time
	pingedAt, deadAt        time.Time
	patience                time.Duration // that has led to deadAt
	greeting                bool          // a second connection has been asked for

	silences   int // that have ended by themselves, with less than calmTime between them
	answeredAt time.Time
}

// State returns what is known of the server.
func (m *Machine) State() State { return m.state }

// Step takes in what has happened.
func (m *Machine) Step(now time.Time, o Observation) (do Actions) {
	if o.Busy {
		m.busyAt = now
	}
	if o.Heard || o.Unread || m.heardAt.IsZero() {
		m.revive(now, o.Heard || m.heardAt.IsZero())
	}
	// If this whole process has been paused, the answer may be waiting in the socket.
	if late := now.Sub(m.wakeAt); m.state != Alive && late > busyTick/2 {
		m.pingedAt, m.deadAt = m.pingedAt.Add(late), m.deadAt.Add(late)
	}

	do.Idle = now.Sub(m.busyAt) >= busyTime
	pingAfter := m.DeadAfter / 2
	if !do.Idle {
		pingAfter = min(pingAfter, busyTick)
	}
	if m.state == Alive && (o.Doubt || now.Sub(m.heardAt) >= pingAfter) {
		do.Ping, m.state, m.pingedAt, m.greeting = true, Pinged, now, false
		m.deadAt, m.patience = now.Add(m.DeadAfter), m.DeadAfter
	}
	if quick := verifyTime + 4*m.RTT; o.Doubt && now.Add(quick).Before(m.deadAt) {
		m.deadAt, m.patience, m.greeting = now.Add(quick), quick, false
	}

	m.wakeAt = m.heardAt.Add(pingAfter)
	if m.state != Alive {
		do.Greet = m.awaitAnswer(now, o, pingAfter)
	}
	do.Wake = m.wakeAt
	return do
}

// revive ends the wait for an answer. A link that nobody reads is still pinged, since only
// a write can show that its server has hung up.
func (m *Machine) revive(now time.Time, heard bool) {
	if m.state == Silent {
		m.silences, m.answeredAt = m.recentSilences(now)+1, now
	}
	if heard || m.state != Alive {
		m.heardAt = now
	}
	m.state = Alive
}

func (m *Machine) recentSilences(now time.Time) int {
	if now.Sub(m.answeredAt) > calmTime {
		return 0
	}
	return m.silences
}

// awaitAnswer goes on waiting for the answer to a PING, and returns Actions.Greet.
func (m *Machine) awaitAnswer(now time.Time, o Observation, tick time.Duration) (greet time.Duration) {
	explainedUntil := m.pingedAt.Add(o.Backlog)
	if o.Greeted && explainedUntil.After(m.deadAt) {
		m.deadAt, m.greeting = m.deadAt.Add(min(m.patience, explainedUntil.Sub(m.deadAt))), false
	}
	if !now.Before(m.deadAt) {
		m.state = Dead
		return 0
	}
	m.wakeAt = now.Add(min(tick, m.deadAt.Sub(now)))
	wakeBy := func(t time.Time) {
		if t.Before(m.wakeAt) {
			m.wakeAt = t
		}
	}

	doublings := min(max(0, m.recentSilences(now)-1), 8)
	if silentAt := m.pingedAt.Add(silentAfter<<doublings + 4*m.RTT); now.Before(silentAt) {
		wakeBy(silentAt)
	} else {
		m.state = Silent
	}
	switch greetAt := m.deadAt.Add(-m.patience * 3 / 5); {
	case m.greeting || !explainedUntil.After(m.deadAt):
	case now.Before(greetAt):
		wakeBy(greetAt)
	default:
		m.greeting, greet = true, m.deadAt.Sub(now)
	}
	return greet
}

// Quiet returns for how long nothing has been heard of the server.
func (m *Machine) Quiet(now time.Time) time.Duration { return now.Sub(m.heardAt) }
