package switchover

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

const (
	// probePatience, plus some round trips, is how long a first probe may take.
	probePatience = time.Second
	// agreePatience, plus some round trips, is how long a link may take to catch up.
	agreePatience = 3 * time.Second
	// refusalMemory is how long no probe is sent after a server has refused one.
	// Each refusal is an error in that server's log.
	refusalMemory = time.Hour

	roundPause = 2 * time.Millisecond
	// maxPasses bounds the wait for second copies to stop, since a publisher may
	// send each message twice.
	maxPasses = 10
	// Identical messages are compared in rounds without a pause, so that some fall
	// into their gaps: in maxSamples of them, or as many as sampleTime allows, but
	// at least minSamples.
	minSamples = 3
	maxSamples = 32
	sampleTime = 15 * time.Millisecond

	// probeSID is far from the sids that a client counts up.
	probeSID = "9000000000000000000"
)

var (
	errNoPath      = errors.New("no probe passed between the servers: they have no route, or the logins are for different accounts")
	errNoAgreement = errors.New("the two links did not come to agree: a backlog does not clear")
)

// A probe is a message that is published by the old link and received by the new.
// It shows that both are in one cluster and account, and that the new server has
// all that the old one had before. It also marks the same moment in both links.

// startProbing finds out whether probes pass. If the client may not send them, the
// overlap goes ahead without, on the evidence of the messages alone.
func (m *move) startProbing() {
	refused := func() bool { return m.conn.probeRefusal != nil && time.Since(m.conn.probeRefusedAt) < refusalMemory }
	m.conn.probePrefix = cmp.Or(m.conn.probePrefix, m.conn.newProbePrefix())
	if !refused() {
		m.to.sendf("SUB %s %s\r\n", m.conn.probePrefix, probeSID)
	}
	m.round()
	if m.refusal != nil { // The client is at the new server's max_subscriptions.
		return
	}

	// The first probes can come before the old server knows where they are to go.
	m.probing = true
	deadline := time.Now().Add(probePatience + 4*m.rtt)
	for pause := roundPause; m.err == nil && !refused(); pause *= 2 {
		m.ping()
		if m.wait(pause+m.rtt/4, m.match.probeCame) || m.probes > 0 {
			return
		}
		if time.Now().After(deadline) {
			m.fallback, m.overlapping = errNoPath, false
			break
		}
	}
	if refused() {
		m.fallback = m.conn.probeRefusal
	}
	m.stopProbing()
}

func (m *move) stopProbing() {
	if m.probing {
		m.to.unsubscribe(probeSID)
	}
	m.probing = false
}

func (m *move) sendProbe(round int) {
	payload := strconv.Itoa(round)
	m.from.sendf("PUB %s %d\r\n%s\r\n", m.conn.probePrefix, len(payload), payload)
}

func (m *move) onProbe(f *proto.Frame) {
	if m.probing && string(f.SID) == probeSID {
		m.probes++
		m.match.round[newLink] = proto.Number(f.Data())
	}
}

func (m *move) patience() time.Duration { return agreePatience + 10*m.rtt }

// awaitAgreement waits until the old link can be left without loss or repetition.
func (m *move) awaitAgreement() {
	match := m.match
	match.joinRound = match.rounds() + 1
	m.roundsUntil(roundPause, func() bool { return time.Since(m.joinedAt) >= spreadTime })
	m.catchUp(match.joinRound)

	if hadQueues := m.leaveQueues(); hadQueues {
		// The links have to agree again, at a time when no node routes jobs to the old
		// server any more. Second copies on the new link show that one still does.
		m.round()
		for pass, extras := 0, -1; pass < maxPasses && extras != match.extras; pass++ {
			extras = match.extras
			m.catchUp(match.rounds())
		}
	}

	match.sampleFrom = match.rounds() + 1
	start := time.Now()
	m.roundsUntil(0, func() bool {
		samples := match.rounds() + 2 - match.sampleFrom // The move's last round gives one too.
		return !match.repeats || samples >= maxSamples || samples >= minSamples && time.Since(start) >= sampleTime
	})
	match.probed = m.probing
	if errors.Is(m.fallback, errNoAgreement) {
		// Any copy may yet come, and any that has may be old.
		match.joinRound, match.staleEnd = 0, match.rounds()
	}
}

// catchUp waits until each link has brought what the other has, going by the
// intervals from first on.
func (m *move) catchUp(first int) {
	m.roundsUntil(roundPause, func() bool { return m.match.newHasCaughtUp(first) })
	end := m.match.rounds()
	m.roundsUntil(roundPause, func() bool { return m.match.oldHasCaughtUp(end) })
}

// roundsUntil makes rounds until done reports true. If that takes too long, the
// move goes on all the same: it then loses no more than a hand-over would.
func (m *move) roundsUntil(pause time.Duration, done func() bool) {
	deadline := time.Now().Add(m.patience())
	for m.err == nil && !errors.Is(m.fallback, errNoAgreement) && !done() {
		if time.Now().After(deadline) || m.match.overflowed() {
			m.fallback = errNoAgreement
			return
		}
		m.pause(pause)
		m.round()
	}
}
