package switchover

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

// The statuses that a reader acts on.
const (
	statusControl      = 100
	statusNoMessages   = 404
	statusConflict     = 409
	statusNoResponders = 503
)

const (
	// A pull that nobody answers is sent again after firstRetry, and then at twice
	// the time, up to lastRetry. A server that is shutting down swallows one that
	// comes sooner than that.
	firstRetry = 50 * time.Millisecond
	lastRetry  = 500 * time.Millisecond
	// hiddenFailures is how often that may happen before the client is told. It
	// covers a change of leader.
	hiddenFailures = 4
	// orderedFailures is how often it may happen before an ordered consumer counts as
	// gone. ignoredReports is how often a client may then be told so in vain.
	orderedFailures = 2
	ignoredReports  = 2
	// noWaitTime and endlessTime stand in for the expiry of a pull that has none.
	noWaitTime  = 500 * time.Millisecond
	endlessTime = time.Minute
)

// reader is a subscription to which a JetStream consumer delivers.
type reader struct {
	conn     *Conn
	sub      *subscription
	consumer string // "stream.consumer"
	ordered  bool
	pushed   bool // it is an ordered push consumer, as a KV watcher has
	heard    time.Time
	checks

	createReply string // the reply subject of the request for its first push consumer

	// The rest is about pulls: the latest, and what is left of all of them.
	subject         string
	request         []byte
	messages, bytes int
	limitsBytes     bool
	expires         time.Time
	heartbeat       time.Duration
	noWait          bool
	pulls           int // so far, the client's and natscout's
	largest         int // of their batches
	lost            int // messages that were asked for in pulls which no server has
	failures        int // in a row
}

func (c *Conn) onPull(s *subscription, consumer string, f *proto.Frame) {
	var pull struct {
		Batch     int           `json:"batch"`
		MaxBytes  int           `json:"max_bytes"`
		Expires   time.Duration `json:"expires"`
		Heartbeat time.Duration `json:"idle_heartbeat"`
		NoWait    bool          `json:"no_wait"`
	}
	err := json.Unmarshal(f.Data(), &pull)
	// When the Node client replaces an ordered consumer, it goes on counting the old
	// one's pulls. It asks the new one for too few messages, and then waits for the rest.
	rest := max(0, c.consumers.takeAbandoned(consumer)-pull.Batch)
	pull.Batch += rest
	if err != nil || pull.Batch <= 0 {
		s.reader = nil
		return
	}
	if s.reader == nil || s.reader.consumer != consumer {
		_, ordered := c.consumers.ordered[consumer]
		s.reader = &reader{conn: c, sub: s, consumer: consumer, ordered: ordered}
		if ordered {
			c.consumers.ordered[consumer] = orderedConsumer{pulled: true}
		}
	}
	r, now := s.reader, time.Now()
	if !r.wantsMore() || now.After(r.expires) {
		r.messages, r.bytes, r.lost = 0, 0, 0
	}
	r.subject, r.request = string(f.Subject), append(r.request[:0], f.Data()...)
	r.messages, r.bytes, r.limitsBytes = r.messages+pull.Batch, r.bytes+pull.MaxBytes, pull.MaxBytes > 0
	r.heard, r.expires, r.heartbeat, r.noWait = now, now.Add(pull.Expires), pull.Heartbeat, pull.NoWait
	if pull.Expires <= 0 && pull.NoWait {
		r.expires = now.Add(noWaitTime)
	} else if pull.Expires <= 0 {
		r.expires = now.Add(endlessTime)
	}
	r.largest, r.pulls = max(r.largest, pull.Batch), r.pulls+1
	if rest > 0 {
		r.pull(rest)
	}
	if now.Sub(c.consumers.changedAt) < pullRiskTime {
		r.startChecks()
	}
}

func (r *reader) wantsMore() bool { return r.messages > 0 && (!r.limitsBytes || r.bytes > 0) }

// onMessage acts on a message or a status, and reports whether the client gets it.
func (r *reader) onMessage(f *proto.Frame, now time.Time) bool {
	code, description := f.Status()
	if code != 0 {
		if answered := r.onCheckAnswer(f, code, description); answered {
			return false
		}
	}
	r.heard = now
	switch {
	case r.pushed && code == statusNoResponders:
		// A heartbeat that is ahead of the deliveries makes the client start anew.
		r.riskSince = time.Time{}
		r.tell("100 Idle Heartbeat", "Nats-Last-Consumer: 999999999999999999")
		return false
	case r.pushed:
		return true
	case code == statusNoResponders && r.wantsMore():
		return r.onNoResponders()
	case code == statusConflict && r.wantsMore() && strings.EqualFold(description, "Leadership Change"):
		r.failures = 0
		r.retryAfter(0)
		return false
	case code == statusConflict && r.wantsMore() && strings.EqualFold(description, "Server Shutdown"):
		r.failures = 0
		r.retryAfter(lastRetry)
		return false
	}

	r.failures = 0
	switch {
	case code == 0:
		r.messages = max(0, r.messages-1)
		r.bytes = max(0, r.bytes-len(f.Subject)-len(f.Reply)-f.Size)
	case code != statusControl && f.HeaderNumber("Nats-Pending-Messages") >= 0:
		r.messages = max(0, r.messages-f.HeaderNumber("Nats-Pending-Messages"))
		r.bytes = max(0, r.bytes-max(0, f.HeaderNumber("Nats-Pending-Bytes")))
	case code != statusControl:
		r.messages = 0
	}
	return true
}

// onNoResponders acts on a pull that found no consumer, and reports whether the
// client is told.
func (r *reader) onNoResponders() bool {
	r.failures++
	if r.ordered && r.failures > orderedFailures {
		r.reportDeleted()
		return false
	}
	pause := min(firstRetry<<min(r.failures-1, hiddenFailures), lastRetry)
	if time.Until(r.expires) <= pause {
		r.messages = 0
		return true
	}
	r.retryAfter(pause)
	return r.failures == hiddenFailures+1
}

// reportDeleted makes the client create another ordered consumer. It would end a
// consumer that is not ordered.
func (r *reader) reportDeleted() {
	const deleted = "409 Consumer Deleted"
	if r.failures <= orderedFailures+ignoredReports {
		// The first status ends a Fetch without an error. The second makes nats.go's
		// other readers start anew.
		r.expire()
		r.tell(deleted)
		return
	}
	// The Node client just pulls again, and would do so for ever. It starts anew at a
	// message that is out of sequence, which it does not give to the application. This
	// one has the consumer sequence 0, which no client expects.
	r.endPulls(deleted)
	r.give(fmt.Appendf(nil, "MSG natscout %s $JS.ACK.%s.1.0.0.0.0 0\r\n\r\n", r.sub.sid, r.consumer))
}

// retryAfter notes that no server has the reader's pulls, and sends them again.
func (r *reader) retryAfter(pause time.Duration) {
	waiting := r.lost > 0
	r.lost = r.messages
	if !waiting {
		r.conn.after(pause, func() {
			batch := min(r.lost, r.messages)
			r.lost = 0
			r.pull(batch)
			r.startChecks() // The pull can reach a server that is about to drop it.
		})
	}
}

// pull repeats the client's latest pull, for the time that is left of it.
func (r *reader) pull(batch int) {
	if r.sub.ended || !r.wantsMore() || batch == 0 {
		return
	}
	left := time.Until(r.expires)
	if left < firstRetry {
		r.expire()
		return
	}
	fields := map[string]int64{"batch": int64(batch), "max_bytes": int64(r.bytes)}
	if !r.noWait {
		// A server takes no heartbeat that is longer than half the time.
		fields["expires"], fields["idle_heartbeat"] = int64(left), int64(min(r.heartbeat, left/2))
	}
	r.heard, r.pulls = time.Now(), r.pulls+1
	r.send(fields, r.noWait)
}

// send publishes the client's latest pull with other values. It keeps what else
// that has, such as a priority group.
func (r *reader) send(fields map[string]int64, noWait bool) {
	var request map[string]json.RawMessage
	_ = json.Unmarshal(r.request, &request) // It has been through the parser before.
	for key, n := range fields {
		request[key] = strconv.AppendInt(nil, n, 10)
	}
	request["no_wait"] = strconv.AppendBool(nil, noWait)
	data, _ := json.Marshal(request)
	r.conn.current.sendf("PUB %s %s %d\r\n%s\r\n", r.subject, r.sub.subject, len(data), data)
}

// expire ends the client's pulls as a server does when their time is up.
func (r *reader) expire() { r.endPulls("408 Request Timeout") }

func (r *reader) endPulls(status string) {
	r.tell(status, fmt.Sprint("Nats-Pending-Messages: ", r.messages), fmt.Sprint("Nats-Pending-Bytes: ", r.bytes))
	r.messages = 0
}

// tell gives the client a status on the reader's subscription.
func (r *reader) tell(status string, headers ...string) {
	header := strings.Join(append([]string{"NATS/1.0 " + status}, headers...), "\r\n") + "\r\n\r\n"
	r.give(fmt.Appendf(nil, "HMSG %s %s %d %[3]d\r\n%s\r\n", r.sub.subject, r.sub.sid, len(header), header))
}

func (r *reader) give(frame []byte) { r.conn.betweenFrames(func() { r.conn.enqueue(frame) }) }
