package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/switchover"
)

const (
	minBuffer = 4 << 10
	maxBuffer = 32 << 10
)

// conn is one local connection.
type conn struct {
	relay    *Relay
	local    net.Conn
	session  *engine.Session
	mark     string // of a leaf link, in the relay's loopMarks
	sentAway bool   // its session is not to be used again; guarded by relay.mu
}

func (c *conn) serve() {
	if c.relay.cfg.Leaf {
		c.mark = c.relay.marks.begin()
		defer c.relay.marks.end(c.mark)
	}
	h := newHandshake(c)
	upstream, err := h.run()
	if err != nil {
		if refusal, ok := errors.AsType[proto.ServerError](err); ok {
			_ = c.local.SetDeadline(time.Now().Add(switchover.Linger))
			_, _ = c.local.Write(refusal.Line())
			c.closeWrite()
			_, _ = io.Copy(io.Discard, c.local) // unread bytes would reset the connection
		}
		return
	}
	c.relay.connected(c)
	c.pipe(upstream, h.unread)
}

// pipe copies both ways until either side is done. Each direction waits for its
// writes, so a slow side slows the other down and nothing piles up here.
func (c *conn) pipe(upstream *switchover.Conn, unread []byte) {
	defer context.AfterFunc(c.relay.accepting, c.closeWrite)()
	defer context.AfterFunc(c.relay.serving, func() {
		_ = c.local.Close()
		_ = upstream.Close()
	})()
	// A local side that has stopped reading must not outlast its upstream.
	defer context.AfterFunc(upstream.Context(), func() { _ = c.local.SetDeadline(time.Now().Add(switchover.Linger)) })()

	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		copyAll(c.local, upstream)
		c.closeWrite()
		copyAll(io.Discard, upstream) // its PONGs still have to be read
	})
	if _, err := upstream.Write(unread); err == nil {
		copyAll(upstream, c.local)
	}
	c.relay.marks.end(c.mark)
	_ = c.local.SetWriteDeadline(time.Now().Add(switchover.Linger))
	upstream.Shutdown(c.relay.serving) // however slow the link
}

// sendAway moves a local side that has to reconnect. It is told that no more is
// coming, and what it sends until it has noticed still goes to the old server.
func (c *conn) sendAway(d *engine.Departure) {
	stream := c.session.Stream()
	c.relay.expectBack(c, d)
	c.closeWrite()
	if stream != nil && backoff.Sleep(stream.Context(), c.relay.cfg.HandshakeTimeout) {
		_ = stream.Close()
	}
}

// closeWrite tells the local side that no more is coming.
func (c *conn) closeWrite() {
	c.relay.marks.end(c.mark) // before a leaf node can come back
	if tcp, ok := c.local.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
}

// copyAll copies until either side fails. Its buffer follows the traffic, so
// that a quiet connection holds little memory.
func copyAll(dst io.Writer, src io.Reader) {
	buf := make([]byte, minBuffer)
	for small := 0; ; {
		n, err := src.Read(buf)
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return
			}
		}
		if err != nil {
			return
		}
		if small++; n >= minBuffer {
			small = 0
		}
		switch {
		case n > len(buf)/2 && len(buf) < maxBuffer:
			buf, small = make([]byte, 2*len(buf)), 0
		case small > 16 && len(buf) > minBuffer:
			buf = make([]byte, minBuffer)
		}
	}
}
