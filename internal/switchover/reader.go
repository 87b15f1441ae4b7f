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
	statusConflict     = 409
	statusNoResponders = 503
)

const (
	// silentTime is how long a reader at risk may get nothing before it is checked.
	silentTime = 400 * time.Millisecond
	// A pull that nobody answers is sent again after firstRetry, and then at twice
	// the time, up to lastRetry. A server that is shutting down swallows one that
	// comes sooner than that.
	firstRetry = 50 * time.Millisecond
	lastRetry  = 500 * time.Millisecond
	// hiddenFailures is how often that may happen before the client is told. It
	// covers a change of leader.
	hiddenFailures = 4
	// noWaitTime and endlessTime stand in for the expiry of a pull that has none.
	noWaitTime  = 500 * time.Millisecond
	endlessTime = time.Minute
)

// reader is a subscription to which a JetStream consumer delivers.
type reader struct {
	conn     *Conn
	sub      *subscription
	consumer string // "stream.consumer"
	pushed   bool   // it is an ordered push consumer, as a KV watcher has
	heard    time.Time
	atRisk   bool // the cluster has changed in a way that could have stopped it

	// The rest is about pulls: the latest, and what is left of all of them.
	subject         string
	request         []byte
	messages, bytes int
	limitsBytes     bool
	expires         time.Time
	// overlapping says that several pulls are open. A consumer's followers know
	// them by their reply subject, and forget all when one is done. After a change
	// of leader the others are then gone without a status.
	overlapping bool
	lost        int // messages that were asked for in pulls which no server has
	failures    int // in a row
}

func (c *Conn) onPull(s *subscription, consumer string, f *proto.Frame) {
	var pull struct {
		Batch    int           `json:"batch"`
		MaxBytes int           `json:"max_bytes"`
		Expires  time.Duration `json:"expires"`
		NoWait   bool          `json:"no_wait"`
	}
	if json.Unmarshal(f.Data(), &pull) != nil || pull.Batch <= 0 {
		s.reader = nil
		return
	}
	if s.reader == nil || s.reader.consumer != consumer {
		s.reader = &reader{conn: c, sub: s, consumer: consumer}
	}
	r, now := s.reader, time.Now()
	r.overlapping = r.wantsMore() && now.Before(r.expires)
	if !r.overlapping {
		r.messages, r.bytes, r.lost = 0, 0, 0
	}
	r.subject, r.request = string(f.Subject), append(r.request[:0], f.Data()...)
	r.messages, r.bytes, r.limitsBytes = r.messages+pull.Batch, r.bytes+pull.MaxBytes, pull.MaxBytes > 0
	r.heard, r.expires = now, now.Add(pull.Expires)
	if pull.Expires <= 0 && pull.NoWait {
		r.expires = now.Add(noWaitTime)
	} else if pull.Expires <= 0 {
		r.expires = now.Add(endlessTime)
	}
}

func (r *reader) wantsMore() bool { return r.messages > 0 && (!r.limitsBytes || r.bytes > 0) }

// onMessage acts on a message or a status, and reports whether the client gets it.
func (r *reader) onMessage(f *proto.Frame, now time.Time) bool {
	code, description := f.Status()
	r.heard = now
	switch {
	case r.pushed && code == statusNoResponders:
		// A heartbeat that is ahead of the deliveries makes the client start anew.
		r.atRisk = false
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
		r.failures, r.atRisk = 0, true
		r.retryAfter(lastRetry)
		r.conn.onClusterChange(false)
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
	if _, ordered := r.conn.consumers.ordered[r.consumer]; ordered && r.failures > 2 {
		// The first status ends a Fetch without an error. The second makes any other
		// reader start anew. It would end a consumer that is not ordered.
		r.expire()
		r.tell("409 Consumer Deleted")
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

// retryAfter notes that no server has the reader's pulls, and sends them again.
func (r *reader) retryAfter(pause time.Duration) {
	waiting := r.lost > 0
	r.lost = r.messages
	if !waiting {
		r.conn.after(pause, func() {
			batch := min(r.lost, r.messages)
			r.lost, r.overlapping = 0, false
			r.pull(batch)
		})
	}
}

// check is called while a reader at risk gets nothing.
func (r *reader) check() {
	r.heard = time.Now()
	switch {
	case r.pushed:
		// Only a living consumer listens on its flow control subject. It ignores a
		// message that it has not asked for.
		r.conn.current.sendf("PUB $JS.FC.%s.%s %s 0\r\n\r\n", r.consumer, checkToken, r.sub.subject)
	case r.lost == 0 && time.Now().Before(r.expires):
		// The pulls may well be alive. A reconnect too would ask a second time.
		r.atRisk = false
		r.pull(r.messages)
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
	// The client's own pull has been through the parser.
	var request map[string]json.RawMessage
	_ = json.Unmarshal(r.request, &request)
	set := func(key string, n int64) { request[key] = strconv.AppendInt(nil, n, 10) }
	number := func(key string) int64 {
		n, _ := strconv.ParseInt(string(request[key]), 10, 64)
		return n
	}
	set("batch", int64(batch))
	if r.limitsBytes {
		set("max_bytes", int64(r.bytes))
	}
	if number("expires") > 0 {
		set("expires", int64(left))
		set("idle_heartbeat", min(number("idle_heartbeat"), int64(left/2))) // A server takes no longer one.
	}
	data, _ := json.Marshal(request)
	r.heard = time.Now()
	r.conn.current.sendf("PUB %s %s %d\r\n%s\r\n", r.subject, r.sub.subject, len(data), data)
}

// expire ends the client's pulls as a server does when their time is up.
func (r *reader) expire() {
	r.tell("408 Request Timeout", fmt.Sprint("Nats-Pending-Messages: ", r.messages), fmt.Sprint("Nats-Pending-Bytes: ", r.bytes))
	r.messages = 0
}

// tell gives the client a status on the reader's subscription.
func (r *reader) tell(status string, headers ...string) {
	header := strings.Join(append([]string{"NATS/1.0 " + status}, headers...), "\r\n") + "\r\n\r\n"
	frame := fmt.Appendf(nil, "HMSG %s %s %d %[3]d\r\n%s\r\n", r.sub.subject, r.sub.sid, len(header), header)
	r.conn.betweenFrames(func() { r.conn.enqueue(frame) })
}
