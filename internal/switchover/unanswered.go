package switchover

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// A client that writes to a frozen server loses all that it writes, so it does not
// wait for Options.DeadAfter if there is better evidence: its server answers neither a
// PING nor a second connection, in a time in which another server accepts a login. A
// slow link or a backlog does not stop the second connection, and a process that is
// starved does not get through the login.
const (
	// pingAfterWrite is how long a server may be silent after a write before it is pinged.
	pingAfterWrite = 400 * time.Millisecond
	// quickPatience, plus some round trips, is the time for that PING, and then again
	// for the second connection.
	quickPatience = 500 * time.Millisecond
)

// unanswered is the state of the watch on a link's writes.
type unanswered struct {
	writeTimer   *time.Timer
	watching     bool // the timer is set, or has fired and is being acted on
	readsAtWrite int  // the link's reads, at the client's latest write
}

// noteWrite is called for each of the client's writes, and so does next to nothing.
func (l *link) noteWrite() {
	l.readsAtWrite = l.reads
	if l.watching || l.conn.opts.OtherAccepts == nil {
		return
	}
	l.watching = true
	if l.writeTimer == nil {
		l.writeTimer = l.conn.after(pingAfterWrite, l.onWriteTimer)
	} else {
		l.writeTimer.Reset(pingAfterWrite)
	}
}

func (l *link) onWriteTimer() {
	left := pingAfterWrite - time.Since(l.lastRead)
	if l.reads == l.readsAtWrite && left <= 0 {
		l.leaveIfFrozen()
		left = pingAfterWrite
	}
	l.watching = l.reads == l.readsAtWrite && l.err == nil
	if l.watching {
		l.writeTimer.Reset(left)
	}
}

// leaveIfFrozen returns once the server has answered, or the link has ended.
func (l *link) leaveIfFrozen() {
	c, answered := l.conn, l.answerFromNow()
	l.ping(nil)
	limit := quickPatience + 4*l.RTT()
	c.awaitFor(limit+2*l.pingDelay, answered)

	for ; !answered() && l == c.current; limit *= 2 {
		asked := time.Now()
		// Behind a load balancer, another server's greeting says nothing of this one.
		id, greeted := l.greetsWithin(limit)
		info, _ := l.Info() // A server in lame duck mode greets nobody.
		if greeted && id == info.ID || (greeted || info.LameDuckMode) && l.backlogExplains(time.Now()) {
			break
		}
		// While nobody reads the link, the answer may be waiting in the socket.
		replaceable := !answered() && l.reading && l.otherAcceptsWithin(limit)
		if replaceable && !c.awaitFor(limit/10, answered) {
			l.end(fmt.Errorf("%w: no answer for %s, while another server answers", nats.ErrStaleConnection, l.silence()))
		}
		c.awaitFor(limit-time.Since(asked), answered)
	}
	c.await(c.ctx, answered)
}

func (l *link) otherAcceptsWithin(limit time.Duration) bool {
	c, accepts := l.conn, l.conn.opts.OtherAccepts
	ctx, cancel := context.WithTimeout(c.ctx, limit)
	defer cancel()
	c.mu.Unlock()
	defer c.mu.Lock()
	return accepts != nil && accepts(ctx)
}
