// Package readers keeps a client's JetStream readers going while servers restart.
//
// A reader is a subscription to which a consumer delivers. A client restarts its readers
// when it reconnects, but a client that is moved never does, and the restart of any
// server can leave a reader waiting. There are two repairs, and the client notices neither:
//
//   - A pull that no server holds any more is sent again, for what is left of it.
//   - An ordered consumer that has gone with its server is created again, at the
//     message after the last one that the client has got.
//
// Readers are known by the protocol alone, so the repairs work for any client library.
// A [Machine] does no I/O and has no clock: its caller brings events and acts on the result.
package readers

import (
	"bytes"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

const (
	// riskTime is how long after a change in the cluster a server can still shut down.
	// Lame duck mode lasts for up to two minutes by default.
	riskTime = 150 * time.Second
	// tickEvery is how often the readers are looked at in that time.
	tickEvery = 250 * time.Millisecond
	// maxConsumers bounds the consumers that are followed.
	maxConsumers = 1 << 14
)

// Event is one of the types below.
type Event interface{ event() }

type (
	// Requested is a request of the client's for which [IsConsumerRequest] holds.
	Requested struct{ Frame *proto.Frame }
	// Replied is a message, read whole, that has come while [Machine.AwaitsReply] holds.
	Replied struct {
		Frame *proto.Frame
		// Counted says that its subscription ends after a number of messages, and a hidden one would be among them.
		Counted bool
	}
	// Received is a message for a subscription that the machine [Machine.Follows].
	Received struct {
		Inbox string
		Frame *proto.Frame
	}
	// Unsubscribed says that such a subscription has ended.
	Unsubscribed struct{ Inbox string }
	// Answered is the outcome of a [Question]. Err is nil if Data is a reply.
	Answered struct {
		Question Question
		Data     []byte
		Err      error
	}
	// ClusterChanged says that a server is leaving, or that the client has left one.
	ClusterChanged struct{}
	// Reconnected says that the client has lost a server, and knows that.
	Reconnected struct{}
	// Tick says that the time [Actions.Wake] has come.
	Tick struct{}
)

func (Requested) event()      {}
func (Replied) event()        {}
func (Received) event()       {}
func (Unsubscribed) event()   {}
func (Answered) event()       {}
func (ClusterChanged) event() {}
func (Reconnected) event()    {}
func (Tick) event()           {}

// Actions is what the caller of [Machine.Step] has to do.
type Actions struct {
	// Hide keeps a received message from the client. If Replace is set, the client gets
	// that in its place.
	Hide    bool
	Replace []byte
	// Publish holds requests to make in the client's name.
	Publish []Request
	// Ask holds requests whose outcome is to come back as [Answered].
	Ask []Question
	// Tell holds statuses for the client.
	Tell []Status
	// Wake, unless it is zero, is the new time for the next [Tick].
	Wake time.Time
}

// Request is a message with a reply subject.
type Request struct {
	Subject, Reply string
	Data           []byte
}

// Status is a message that is all header, for the subscription on Inbox.
type Status struct{ Inbox, Subject, Header string }

// Machine follows the readers of one client. It outlives the client's streams.
//
// A nil Machine follows no reader and awaits no reply.
type Machine struct {
	// Inbox returns the subject of the client's subscription that gets what is sent to
	// subject, or "" if there is none. It must be set.
	Inbox func(subject string) string

	consumers map[consumerName]*consumer
	readers   map[string]*reader   // by inbox
	creating  map[string]*consumer // by the reply subject that the client waits on
	changedAt time.Time
	wakeAt    time.Time
	checks    checks

	now time.Time // of the current step
	do  Actions   // its result so far
}

// consumerName names a consumer within the JetStream that has the API prefix api.
type consumerName struct{ api, stream, name string }

func (n consumerName) subject(call string) string {
	return n.api + consumerToken + call + "." + n.stream + "." + n.name
}

// consumer is a consumer that the client reads from.
type consumer struct {
	consumerName
	readers   map[*reader]struct{}
	lastAck   []byte    // the reply subject of its latest delivery, as the client got it
	failedAt  time.Time // when a status last said that it had lost its pulls
	ordered   *ordered  // or nil, if it is not one
	notFound  bool      // the cluster has said so, and it has delivered nothing since
	nextCheck time.Time
	checkGap  time.Duration // from one question about a consumer that is well to the next
	checkedAt time.Time     // when the latest of those was asked
}

const consumerToken = ".CONSUMER."

// IsConsumerRequest reports whether a request on subject may be about a consumer. What
// comes before the call differs with the domain and the account.
func IsConsumerRequest(subject []byte) bool { return bytes.Contains(subject, []byte(consumerToken)) }

// Follows reports whether the subscription on inbox is a reader.
func (m *Machine) Follows(inbox string) bool { return m != nil && m.readers[inbox] != nil }

// AwaitsReply reports whether the client waits for a reply that the machine has to see.
func (m *Machine) AwaitsReply() bool { return m != nil && len(m.creating) > 0 }

// Step takes in one event.
func (m *Machine) Step(now time.Time, event Event) Actions {
	m.now, m.do = now, Actions{}
	switch e := event.(type) {
	case Received:
		m.onReceived(m.readers[e.Inbox], e.Frame)
	case Requested:
		m.onRequested(e.Frame)
	case Replied:
		m.onCreateReply(e)
	case Unsubscribed:
		m.dropReader(m.readers[e.Inbox])
	case Answered:
		m.onAnswer(e)
	case ClusterChanged:
		m.onClusterChange()
	case Reconnected:
		for _, r := range m.readers {
			r.pulls = pulls{} // The client sees to its pulls itself.
		}
		m.wakeAt = time.Time{}
		m.onClusterChange()
	case Tick:
		m.onTick()
	}
	return m.do
}

func (m *Machine) onRequested(f *proto.Frame) {
	if !proto.IsSubject(f.Subject) {
		return
	}
	api, call, _ := bytes.Cut(f.Subject, []byte(consumerToken))
	named := func(rest []byte) consumerName {
		stream, rest, _ := bytes.Cut(rest, []byte("."))
		name, _, _ := bytes.Cut(rest, []byte("."))
		return consumerName{string(api), string(stream), string(name)}
	}
	if rest, ok := bytes.CutPrefix(call, []byte("MSG.NEXT.")); ok {
		m.onPull(named(rest), f)
	} else if rest, ok := bytes.CutPrefix(call, []byte("CREATE.")); ok {
		m.onCreate(named(rest), f)
	} else if rest, ok := bytes.CutPrefix(call, []byte("DELETE.")); ok {
		m.dropConsumer(m.consumers[named(rest)])
	}
}

func (m *Machine) onReceived(r *reader, f *proto.Frame) {
	r.heardAt = m.now
	c := r.consumer
	if len(f.Reply) == 0 {
		m.onStatus(r, f)
		return
	}
	if !bytes.HasPrefix(f.Reply, []byte(ackPrefix)) {
		return // It is about flow control.
	}
	if !c.isNext(f.Reply) {
		m.onOutOfTurn(c, f.Reply)
		return
	}
	r.count(1, len(f.Subject)+len(f.Reply)+f.Size)
	r.failures, c.notFound, c.lastAck = 0, false, append(c.lastAck[:0], f.Reply...)
	if c.ordered != nil && c.ordered.offset > 0 {
		c.lastAck = shiftAck(c.lastAck, c.ordered.offset)
		m.do.Replace = f.WithReply(c.lastAck)
	}
}

func (m *Machine) onClusterChange() {
	m.changedAt = m.now
	for _, c := range m.consumers {
		c.checkGap, c.nextCheck, c.checkedAt = 0, time.Time{}, time.Time{}
	}
	m.checks.askedControl = false
	if len(m.consumers)+len(m.creating) > 0 {
		m.wake(m.now)
	}
}

// atRisk reports whether a server may have stopped c, or may be about to, without a word.
func (m *Machine) atRisk(c *consumer) bool {
	return m.now.Before(later(m.changedAt, c.failedAt).Add(riskTime))
}

func (m *Machine) onTick() {
	m.wakeAt = time.Time{}
	m.tickCreating()
	for _, c := range m.consumers {
		if c.isBeingCreated() {
			m.tickRecreation(c)
			continue
		}
		for r := range c.readers {
			m.tickPulls(r)
		}
		if len(c.readers) > 0 && m.atRisk(c) {
			m.check(c)
			m.wake(m.now.Add(tickEvery))
		}
	}
}

// wake asks for a tick no later than at.
func (m *Machine) wake(at time.Time) {
	if m.wakeAt.IsZero() || at.Before(m.wakeAt) {
		m.wakeAt, m.do.Wake = at, at
	}
}

// addConsumer starts to follow c, and reports whether there was room.
func (m *Machine) addConsumer(c *consumer) bool {
	if m.consumers == nil {
		m.consumers, m.readers = map[consumerName]*consumer{}, map[string]*reader{}
	}
	if len(m.consumers) >= maxConsumers {
		for _, other := range m.consumers {
			if len(other.readers) == 0 {
				m.dropConsumer(other)
			}
		}
	}
	if len(m.consumers) >= maxConsumers {
		return false
	}
	m.dropConsumer(m.consumers[c.consumerName])
	m.consumers[c.consumerName], c.readers = c, map[*reader]struct{}{}
	return true
}

func (m *Machine) dropConsumer(c *consumer) {
	if c == nil || m.consumers[c.consumerName] != c {
		return
	}
	for r := range c.readers {
		delete(m.readers, r.inbox)
	}
	delete(m.consumers, c.consumerName)
}

// readerOf returns the reader on inbox, which from now on is c's.
func (m *Machine) readerOf(c *consumer, inbox string) *reader {
	if r := m.readers[inbox]; r != nil && r.consumer == c {
		return r
	}
	m.dropReader(m.readers[inbox])
	r := &reader{inbox: inbox, consumer: c, heardAt: m.now}
	m.readers[inbox], c.readers[r] = r, struct{}{}
	return r
}

func (m *Machine) dropReader(r *reader) {
	if r == nil {
		return
	}
	delete(m.readers, r.inbox)
	delete(r.consumer.readers, r)
	if r.consumer.pushes() {
		m.dropConsumer(r.consumer)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
