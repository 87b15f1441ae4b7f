package natsconn

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
)

// carrier is a logged-in stream as nats.go gets it. It lets nats.go go through
// its own handshake, by playing back the server's INFO and a PONG and swallowing
// CONNECT and PING, and it carries publishes across an ordinary move.
type carrier struct {
	net.Conn
	stream    *dial.Stream // the first, if Conn splices
	greeting  []byte
	loggedIn  bool
	inherited *hold // of the move that led here, if any

	writing  sync.Mutex           // held while a write is on its way to the stream
	caughtUp bool                 // the inherited publishes have been sent
	hold     atomic.Pointer[hold] // set once a move has begun
}

func newCarrier(s *dial.Stream) *carrier {
	info, _ := s.Link().Info()
	return &carrier{Conn: s, stream: s, greeting: append(info.Line(), proto.PongLine...)}
}

func (c *carrier) Read(p []byte) (int, error) {
	if c.greeting != nil {
		n := copy(p, c.greeting)
		if c.greeting = c.greeting[n:]; len(c.greeting) == 0 {
			c.greeting = nil
		}
		return n, nil
	}
	n, err := c.Conn.Read(p)
	if err != nil && c.holding() != nil {
		err = failover.ErrMoved
	}
	return n, err
}

func (c *carrier) Write(p []byte) (int, error) {
	if !c.loggedIn {
		c.loggedIn = bytes.HasSuffix(p, []byte(proto.PingLine))
		return len(p), nil
	}
	c.writing.Lock()
	if h := c.holding(); h != nil {
		full := h.keep(p)
		if full {
			h.full()
		}
		if c.writing.Unlock(); full {
			return len(p), h.overflow()
		}
		return len(p), nil
	}
	defer c.writing.Unlock()

	// nats.go restores its subscriptions first, and always ends with a PING.
	// The inherited requests go in between, so that their replies find a way.
	if !c.caughtUp && !onlySubscribes(p) {
		if err := c.catchUp(); err != nil {
			return 0, err
		}
	}
	return c.Conn.Write(p)
}

// catchUp sends the inherited publishes. c.writing must be held.
func (c *carrier) catchUp() error {
	if c.caughtUp = true; c.inherited == nil {
		return nil
	}
	return c.inherited.deliver(c.Conn)
}

// Close is called by nats.go, which may not have written since it reconnected.
func (c *carrier) Close() error {
	if c.writing.TryLock() { // else a write is catching up
		if !c.caughtUp && c.stream.Context().Err() == nil {
			_ = c.catchUp()
		}
		c.writing.Unlock()
	}
	if h := c.holding(); h != nil {
		// The old server's backlog goes before what the move is holding.
		ctx, cancel := context.WithTimeout(context.Background(), dial.Linger)
		defer cancel()
		h.from.Flush(ctx)
	}
	return c.Conn.Close()
}

// flush sends the inherited publishes now.
func (c *carrier) flush() {
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.catchUp() // a failure reaches the reader too
}

// begin diverts all further writes to h.
func (c *carrier) begin(h *hold) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.hold.Store(h)
}

// release calls the move off, if it can, and sends the old server all that has
// been held.
func (c *carrier) release(h *hold) bool {
	c.writing.Lock()
	defer c.writing.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.room.Err() != nil {
		return false
	}
	_, _ = c.Conn.Write(h.frames) // a failure reaches the reader too
	h.frames, h.delivered = nil, true
	c.hold.Store(nil)
	close(h.released)
	return true
}

// bequeath returns the hold whose publishes the next carrier is to send, or nil.
// nats.go must be between connections.
func (c *carrier) bequeath(nc *nats.Conn) *hold {
	h := c.holding()
	if h == nil {
		c.writing.Lock()
		defer c.writing.Unlock()
		if c.caughtUp {
			return nil
		}
		return c.inherited
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.collect(nc)
	return h
}

func onlySubscribes(frames []byte) bool {
	for line := range bytes.Lines(frames) {
		if op, _ := proto.Parse(line); op != proto.Sub && op != proto.Unsub {
			return false
		}
	}
	return true
}

func (c *carrier) holding() *hold {
	if c == nil {
		return nil
	}
	return c.hold.Load()
}
