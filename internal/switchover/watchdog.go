package switchover

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// checkPatience, plus some round trips, is what [Conn.Check] allows.
	checkPatience = 750 * time.Millisecond
	// slowestLink, in bytes a second, turns a backlog into the silence that it
	// can explain.
	slowestLink = 8 << 10
)

// watchdog ends a link whose server has stopped answering. Any inbound byte is
// a sign of life.
type watchdog struct {
	deadAfter time.Duration
	timer     *time.Timer
	checking  bool
}

// watch starts the watchdog, or gives it another time.
func (l *link) watch(deadAfter time.Duration) {
	l.deadAfter = deadAfter
	if l.timer != nil {
		return
	}
	l.timer = l.conn.after(deadAfter/2, func() {
		l.requests.forgetOld()
		if time.Since(l.lastRead) >= l.deadAfter/2 {
			l.expectAnswer(l.deadAfter / 2)
		}
		if l.err == nil {
			l.timer.Reset(l.deadAfter/2 - time.Since(l.lastRead))
		}
	})
}

// Check ends the stream unless its server shows, in under a second on a nearby
// network, that it is alive. It does not block.
func (c *Conn) Check() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current.check()
}

func (l *link) check() {
	if l.checking {
		return
	}
	l.checking = true
	l.conn.after(0, func() {
		l.expectAnswer(checkPatience + 4*l.RTT())
		l.checking = false
	})
}

// expectAnswer pings the server, and ends the link if patience passes in silence.
//
// Silence can have harmless causes: the PING is queued behind a backlog, or
// nobody is reading the answer. While one of them may hold, it is enough that the
// server greets a second connection.
func (l *link) expectAnswer(patience time.Duration) {
	c, start, reads, compressed := l.conn, time.Now(), l.reads, l.CompressedBytes()
	answered := func() bool { return l.reads != reads || l.CompressedBytes() != compressed || l.err != nil }
	l.ping(nil)

	for !c.awaitFor(patience*2/5, answered) {
		// With nobody reading, only a write can show that the server has hung up.
		if !l.reading && l.writeErr != nil {
			l.end(l.writeErr)
			return
		} else if !l.reading {
			l.ping(nil)
		}
		rest := patience * 3 / 5
		deadline := time.Now().Add(rest)
		explained := time.Duration(l.backlog()) * (time.Second / slowestLink)
		if (time.Since(start) < explained || !l.reading) && l.greetsWithin(rest) {
			continue
		}
		// The floor gives the reader its turn if this whole process was paused.
		if !c.awaitFor(max(time.Until(deadline), rest/20), answered) {
			l.end(fmt.Errorf("%w: no answer for %s", nats.ErrStaleConnection, time.Since(l.lastRead).Round(time.Millisecond)))
		}
		return
	}
}

func (l *link) greetsWithin(limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(l.conn.ctx, limit)
	defer cancel()
	l.conn.mu.Unlock()
	defer l.conn.mu.Lock()
	return l.GreetsAgain(ctx)
}
