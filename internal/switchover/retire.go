package switchover

import "time"

const (
	// maxRetired is the longest that a retired link waits for replies. Some
	// messages with a reply subject never get one.
	maxRetired = 20 * time.Second
	// quietTime is how long it stays after the last, since a request may get more
	// than one.
	quietTime = time.Second
)

// retire closes a link that the client has left, once nothing is owed on it. Its
// subscriptions go on for the time keep.
func (c *Conn) retire(l *link, keep time.Duration) {
	defer l.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	ended := func() bool { return l.err != nil }
	deadline := time.Now().Add(maxRetired)

	c.awaitFor(keep, ended)
	for sid := range l.subs {
		l.unsubscribe(sid)
	}
	l.confirm()
	l.subs = nil

	c.awaitFor(time.Until(deadline), func() bool { return ended() || !l.requests.unanswered() })
	for sent := 0; l.requests.recent() && l.sent != sent && time.Now().Before(deadline); {
		sent = l.sent
		c.awaitFor(quietTime, ended)
	}

	l.requests, l.maxPayload = requests{}, -1 // No publish is given to it any more.
	l.confirm()
	l.end(ErrClosed)
}
