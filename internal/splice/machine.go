// Package splice moves a client from one server to another underneath its NATS
// library, which sees one unbroken connection.
//
// The machine decides everything and does no I/O: bytes and times go in, and
// bytes for the two links and the client come out. [Conn] runs it.
//
// Its evidence is a probe that goes round: published on the old link, received
// on the new, published there and received on the old. A round shows that both
// links are in one cluster and account, and that each server has dealt with all
// that it and the other were sent before.
package splice

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

type phase int

const (
	probing    phase = iota // until a first probe gets round
	priming                 // the old link's messages are counted; then the new one subscribes
	overlap                 // queue members leave the old link; both deliver until they are in step
	closing                 // writes are held, and a round clears both links
	cutting                 // the old link unsubscribes, and one round drains it
	tail                    // the client is on the new link, which still owes some copies
	retreating              // the client stays, and the new link unsubscribes
	stayed
)

const (
	probePatience   = time.Second
	settlePatience  = 3 * time.Second
	retreatPatience = 500 * time.Millisecond
	roundPause      = 2 * time.Millisecond

	// spreadTime is how long a subscription is on both links before it leaves the
	// old one. No probe shows when a third node has learnt of it. This is the
	// shortest overlap, so only one made in mid-move holds up the client's writes.
	spreadTime = 2 * window * epochLength

	// probeSID is a number, so that nats.go ignores a probe that comes late.
	probeSID = "9000000000000000000"
)

var (
	errNoPath  = errors.New("no probe passed between the servers: another cluster or account, or no route")
	errBacklog = errors.New("the two links did not get in step: a backlog does not clear")
)

// options are the facts of one move.
type options struct {
	probe  string // a subject prefix that nobody else uses
	noEcho bool
	rtt    time.Duration // of both links together
	info   []byte        // the new server's INFO line
}

// machine is one move.
type machine struct {
	options
	subs  *table
	match *matcher
	phase phase
	err   error // why the client stays

	deadline time.Time
	token    int       // of the round under way
	refusals int       // of tokens, by the old server
	due      time.Time // when to send the next token; zero while one is out

	oldIn, newIn   []byte          // the start of a frame
	fresh, ahead   []*sub          // not on the new link yet; ahead of the probe that is out
	leftQueues     map[string]bool // by sid, the members that have ended in mid-move
	joined, handed []*sub          // queue members: on both links; on the new one alone
	awaitsPong     bool            // on the new link

	holding bool
	held    []byte

	toApp, toOld, toNew []byte
}

func newMachine(subs *table, opts options, now time.Time) *machine {
	m := &machine{options: opts, subs: subs, leftQueues: map[string]bool{}, deadline: now.Add(probePatience + 4*opts.rtt), due: now}
	m.toOld = fmt.Appendf(nil, "SUB %s.old %s\r\n", m.probe, probeSID)
	m.toNew = fmt.Appendf(nil, "SUB %s.new %s\r\n", m.probe, probeSID)
	m.tick(now)
	return m
}

// decided reports whether the client's link is settled, one way or the other.
func (m *machine) decided() bool { return m.phase == tail || m.phase == stayed }

// tick passes the time.
func (m *machine) tick(now time.Time) {
	switch {
	case m.decided():
	case now.After(m.deadline) && m.phase == probing:
		m.interrupt(errNoPath, now)
	case now.After(m.deadline), m.phase < tail && m.match != nil && m.match.overflowed():
		m.interrupt(errBacklog, now)
	case m.phase < tail && !m.due.IsZero() && !now.Before(m.due):
		if m.sendToken(); m.phase == probing { // the first ones find no interest yet
			m.due = now.Add(time.Duration(m.token) * time.Millisecond)
		}
	}
}

func (m *machine) sendToken() {
	m.token, m.due = m.token+1, time.Time{}
	m.ahead, m.fresh = append(m.ahead, m.fresh...), nil
	m.toOld = appendToken(m.toOld, m.probe+".new", m.token)
}

func appendToken(out []byte, subject string, token int) []byte {
	payload := strconv.Itoa(token)
	return fmt.Appendf(out, "PUB %s %d\r\n%s\r\n", subject, len(payload), payload)
}

func (m *machine) expects(token int) bool {
	return m.phase == probing || m.phase < tail && token == m.token && m.due.IsZero()
}

// halfRound acts on a probe that has reached the new link.
func (m *machine) halfRound(token int, now time.Time) {
	if !m.expects(token) {
		return
	}
	for _, s := range m.ahead {
		if !s.gone {
			s.onNew, s.since, s.spreadAt = 0, m.match.epoch(), now.Add(spreadTime)
			if m.toNew = s.appendSub(m.toNew, s.sid); s.queue != "" {
				m.joined = append(m.joined, s)
			}
		}
	}
	m.toNew, m.ahead = appendToken(m.toNew, m.probe+".old", token), nil
}

// mirror repeats on the new link that a subscription begins or ends. It begins
// there only once a probe has followed it, so that the old link starts first.
func (m *machine) mirror(s *sub) {
	if s.gone {
		m.toNew, m.leftQueues[s.sid] = appendUnsub(m.toNew, s.sid), s.queue != ""
	} else {
		m.fresh = append(m.fresh, s)
	}
}

// fullRound acts on a probe that is back on the old link.
func (m *machine) fullRound(token int, now time.Time) {
	if !m.expects(token) {
		return
	}
	switch m.phase {
	case probing:
		m.phase, m.match, m.deadline = priming, newMatcher(now), m.settleBy(now)
		// To the new server, the client's own messages would be somebody else's.
		m.holding = m.noEcho
		m.fresh, m.subs.changed = slices.Collect(maps.Values(m.subs.subs)), m.mirror
	case priming, overlap:
		m.phase = overlap
		m.handOverQueues(now)
		if m.match.endRound(now) && len(m.joined) == 0 {
			m.phase, m.holding = closing, true
			m.match.disownYoung()
		} else if !m.match.hurried() {
			m.due = now.Add(roundPause)
			return
		}
	case closing:
		if m.spreading(now) {
			m.due = now.Add(roundPause)
			return
		}
		m.phase = cutting
		for sid := range m.subs.subs {
			m.toOld = appendUnsub(m.toOld, sid)
		}
	default:
		m.swap(now)
		return
	}
	m.sendToken()
}

func (m *machine) settleBy(now time.Time) time.Time { return now.Add(settlePatience + 10*m.rtt) }

// spreading reports whether a subscription is too new to leave the old link.
func (m *machine) spreading(now time.Time) bool {
	for _, s := range m.subs.subs {
		if now.Before(s.spreadAt) {
			return true
		}
	}
	return false
}

// handOverQueues takes off the old link the queue members that the cluster now
// knows to be on the new one. The old server passes on what was routed to it for
// them, and the new server then gives those messages to its plain subscriptions
// a second time. So this comes early, and the matcher waits for it to pass.
func (m *machine) handOverQueues(now time.Time) {
	if m.match.caughtUp == 0 {
		return
	}
	for len(m.joined) > 0 && !now.Before(m.joined[0].spreadAt) {
		if len(m.handed) == 0 { // the links have to get in step a second time
			m.deadline = m.settleBy(now)
		}
		m.toOld = appendUnsub(m.toOld, m.joined[0].sid)
		m.handed, m.joined = append(m.handed, m.joined[0]), m.joined[1:]
		m.match.startOver()
	}
}

// swap puts the client on the new link.
func (m *machine) swap(now time.Time) {
	m.phase, m.oldIn = tail, nil
	owed := m.match.owedBySub()
	for _, e := range m.match.swap(now) {
		if !e.sub.gone {
			m.deliver(e.sub, e.frame)
		}
	}
	m.toApp = append(m.toApp, m.info...)
	for _, s := range m.subs.subs {
		s.skew = s.onNew + owed[s] - s.delivered
		m.toNew = s.appendLimit(m.toNew)
	}
	m.tidyNew()
}

// tidyNew ends what the move itself has made on the new link, with a PING to
// show when that is done.
func (m *machine) tidyNew() {
	m.toNew = appendUnsub(m.toNew, probeSID)
	m.toNew, m.awaitsPong, m.subs.changed = append(m.toNew, proto.PingLine...), true, nil
}

// interrupt ends the move now, by the shorter way.
func (m *machine) interrupt(cause error, now time.Time) {
	switch {
	case m.phase == cutting:
		m.swap(now)
	case m.phase == retreating:
		m.stay(now)
	case m.phase < cutting:
		// Queue messages that the new link has been dealt are still collected.
		m.retreat(cause)
		for sid := range m.subs.subs {
			m.toNew = appendUnsub(m.toNew, sid)
		}
		m.tidyNew()
		m.deadline = now.Add(retreatPatience + m.rtt)
	}
}

// retreat gives the old link back what it has given up.
func (m *machine) retreat(cause error) {
	back := m.handed
	if m.phase == cutting {
		back = slices.Collect(maps.Values(m.subs.subs))
	}
	for _, s := range back {
		if s.skew = -s.delivered; !s.gone {
			m.toOld = s.appendLimit(s.appendSub(m.toOld, s.sid))
		}
	}
	m.phase, m.err, m.subs.changed = retreating, cause, nil
	m.toOld = appendUnsub(m.toOld, probeSID)
}

// stay ends a retreat. The copies that the new link owed may still turn up:
// passed on to the old link, or after an ordinary move to the same server.
func (m *machine) stay(now time.Time) {
	if m.phase = stayed; m.match != nil {
		m.match.swap(now)
	}
}

// sequel returns a machine that drops those copies on the client's next link.
func (m *machine) sequel(subs *table) *machine {
	if m == nil || m.phase != stayed || m.match == nil {
		return nil
	}
	return &machine{options: m.options, subs: subs, match: m.match, phase: tail}
}

// lostOld acts on the end of the old link.
func (m *machine) lostOld(cause error, now time.Time) {
	if m.phase < cutting { // the new link can still take the held publishes
		m.toNew, m.held = append(m.toNew, proto.Messages(m.held)...), nil
	}
	if m.phase <= cutting {
		m.interrupt(fmt.Errorf("the old link ended in mid-move: %w", cause), now)
	}
}

// lostNew acts on the end of the new link.
func (m *machine) lostNew(cause error, now time.Time) {
	if m.phase <= cutting {
		m.retreat(fmt.Errorf("the new link ended in mid-move: %w", cause))
	}
	if m.phase == retreating {
		m.stay(now)
	}
}

// take returns what is to be written to the links. No write of the client may
// overtake it.
func (m *machine) take() (toOld, toNew []byte) {
	if m.holding && m.phase >= tail {
		if m.phase == tail {
			m.toNew = m.subs.sent(m.toNew, m.held)
		} else {
			m.toOld = m.subs.sent(m.toOld, m.held)
		}
		m.holding, m.held = false, nil
	}
	toOld, toNew, m.toOld, m.toNew = m.toOld, m.toNew, nil, nil
	return toOld, toNew
}

// over reports whether the machine has nothing left to do.
func (m *machine) over(now time.Time) bool {
	if !m.decided() || m.holding || len(m.toOld)+len(m.toNew) > 0 {
		return false
	}
	if m.match == nil { // no probe got round, and the old server may yet refuse each
		return now.After(m.deadline) && (m.refusals == 0 || m.refusals >= m.token)
	}
	return (m.phase == stayed || !m.awaitsPong) && m.match.spent(now)
}

// finish hands the client the start of a frame that the machine was keeping.
func (m *machine) finish() {
	rest := m.oldIn
	if m.phase == tail {
		rest = m.newIn
	}
	m.subs.count(rest, false)
	m.toApp = append(m.toApp, rest...)
}
