package switchover

import (
	"strings"
	"time"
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

// checks is the state of the checks on one reader.
type checks struct {
	riskSince time.Time // zero while there are none
	timer     *time.Timer
	asked     time.Time // when the latest was sent
	open      bool      // no status has answered that
}

func (r *reader) startChecks() {
	r.riskSince = time.Now()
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
	case r.pushed && due:
		// Only a living consumer listens on its flow control subject. It ignores a
		// message that it has not asked for, so no answer is a good one.
		r.asked = time.Now()
		r.conn.current.sendf("PUB $JS.FC.%s.%s %s 0\r\n\r\n", r.consumer, checkToken, r.sub.subject)
	case r.pushed || r.noWait || r.lost > 0 || !r.wantsMore():
	case r.open && r.heard.After(r.asked) && time.Since(r.asked) >= checkEvery/2+2*r.conn.current.RTT():
		r.pull(r.messages) // The check has brought a message that no pull was waiting for.
	case r.heartbeat > 0 && silence > r.heartbeat+min(r.heartbeat/2, heartbeatSlack):
		r.pull(r.messages)
	case due && time.Now().Before(r.expires):
		// A second pull beside a living one would bring more than the client asked for.
		// One that does not wait gets a message only if no other pull would.
		r.asked, r.open = time.Now(), true
		r.send(map[string]int64{"batch": 1, "expires": 0, "idle_heartbeat": 0}, true)
	}
}

func (r *reader) atRisk() bool {
	if r.pushed {
		return time.Since(r.riskSince) < pushRiskTime && !r.conn.consumers.forbidden
	}
	shownAlive := r.heard.Sub(r.riskSince) > pullRiskTime && !r.open
	return !shownAlive && time.Since(r.expires) < heartbeatSlack
}

// answersCheck reports whether a status is the answer to a check on a pull, which
// says that no message is waiting for the reader.
func (r *reader) answersCheck(code int, description string) bool {
	answers := !r.pushed && !r.noWait && (code == statusNoMessages || strings.EqualFold(description, "Requests Pending") ||
		r.open && strings.EqualFold(description, "Exceeded MaxWaiting"))
	if answers {
		r.open = false
	}
	return answers
}
