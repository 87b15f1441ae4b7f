package switchover

import (
	"strings"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

// A server that leaves can stop a reader without a word. It may take an ordered
// consumer with it. And a change of leader can drop a pull: the followers may not
// have heard of it yet, and they forget all pulls with one reply subject when any
// of them is done. So a reader that falls silent at such a time is checked.
const (
	checkEvery = 200 * time.Millisecond
	silentTime = 400 * time.Millisecond
	// pullRiskTime is how long after a change in the cluster a pull can be dropped.
	pullRiskTime = 2 * time.Second
	// pushRiskTime is how long after one a server can still shut down: lame duck
	// mode lasts for up to two minutes by default.
	pushRiskTime = 150 * time.Second
	// heartbeatSlack is how late a heartbeat may be. A client waits for two.
	heartbeatSlack = time.Second
)

// A check on a pull is a pull of its own, which does not wait and allows so few bytes
// that it can never take a message. If the server says that a message is too large
// for it, no pull of the reader's was there to take that message.
const (
	// maxCheckBytes is less than the subjects of any message. The server's answer
	// repeats a check's limit, which so tells one silence's checks from the last's.
	maxCheckBytes = 16
	// maxUnanswered bounds the checks in one silence. A consumer that is paused or at
	// its MaxAckPending keeps them, and each takes up one of its MaxWaiting.
	maxUnanswered = 3
)

// checks is the state of the checks on one reader.
type checks struct {
	riskSince  time.Time // zero while there are none
	timer      *time.Timer
	asked      time.Time // when the latest was sent
	checkBytes int       // the limit of those since the reader was last heard
	unanswered int       // of those
}

func (r *reader) startChecks() {
	r.riskSince, r.unanswered = time.Now(), 0
	if r.timer == nil {
		r.timer = r.conn.after(0, r.check)
	}
}

// check runs at intervals, for as long as the reader is at risk.
func (r *reader) check() {
	if r.sub.ended || r.sub.reader != r || !r.atRisk() {
		r.timer = nil
		return
	}
	r.timer.Reset(checkEvery)
	silence := time.Since(r.heard)
	due := silence >= silentTime && time.Since(r.asked) >= silentTime
	switch {
	case r.pushed && due && !r.conn.consumers.isCreating(r):
		// Only a living consumer listens on its flow control subject. It ignores a
		// message that it has not asked for, so no answer is a good one.
		r.asked = time.Now()
		r.conn.current.sendf("PUB $JS.FC.%s.%s %s 0\r\n\r\n", r.consumer, checkToken, r.sub.subject)
	case r.pushed || r.noWait || r.lost > 0 || !r.wantsMore():
	case r.heartbeat > 0 && silence > r.heartbeat+min(r.heartbeat/2, heartbeatSlack):
		r.pull(r.messages)
	case due && time.Now().Before(r.expires):
		r.checkPull()
	}
}

func (r *reader) checkPull() {
	if r.heard.After(r.asked) {
		r.checkBytes, r.unanswered = r.checkBytes%maxCheckBytes+1, 0
	}
	if r.unanswered < maxUnanswered {
		r.asked = time.Now()
		r.unanswered++
		r.send(map[string]int64{"batch": 1, "max_bytes": int64(r.checkBytes), "expires": 0, "idle_heartbeat": 0}, true)
	}
}

func (r *reader) atRisk() bool {
	if r.pushed {
		return time.Since(r.riskSince) < pushRiskTime && !r.conn.consumers.forbidden
	}
	shownAlive := r.heard.Sub(r.riskSince) > pullRiskTime
	return !shownAlive && time.Since(r.expires) < heartbeatSlack
}

// onCheckAnswer acts on a status that answers a check on a pull, and reports whether
// it was one.
func (r *reader) onCheckAnswer(f *proto.Frame, code int, description string) bool {
	if r.checkBytes == 0 || r.noWait {
		return false
	}
	switch {
	case code == statusNoMessages, strings.EqualFold(description, "Requests Pending"):
	case strings.EqualFold(description, "Exceeded MaxWaiting") && r.asked.After(r.heard):
	case strings.EqualFold(description, "Message Size Exceeds MaxBytes"):
		limit := f.HeaderNumber("Nats-Pending-Bytes")
		if r.limitsBytes && (limit > maxCheckBytes || f.HeaderNumber("Nats-Pending-Messages") != 1) {
			return false
		}
		if limit == r.checkBytes && r.asked.After(r.heard) {
			r.pullIfStillSilent()
		}
	default:
		return false
	}
	r.unanswered = max(0, r.unanswered-1)
	return true
}

// pullIfStillSilent allows for a delivery that is replicated first, and so comes
// after the answer to a check that was behind it.
func (r *reader) pullIfStillSilent() {
	heard := r.heard
	r.conn.after(checkEvery+2*r.conn.current.RTT(), func() {
		if r.heard.Equal(heard) && r.lost == 0 {
			r.pull(r.messages)
		}
	})
}
