package splice

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/text"
)

// maxQueued bounds both what waits for the client to read it and what a move
// holds of the client's writes. Beyond it, the other side has to wait.
const maxQueued = 4 << 20

// Conn is a client's connection, whose stream [Conn.Move] can replace. Each
// write must be whole frames, as those of nats.go are.
//
// Between moves it reads and writes the stream directly, and only keeps count.
type Conn struct {
	noEcho bool
	inbox  string

	writing sync.Mutex // held from deciding what to write until it is written
	wake    chan struct{}

	mu        sync.Mutex
	changed   sync.Cond
	subs      table
	current   *leg
	old, next *leg     // of the machine
	machine   *machine // nil between moves
	moving    bool     // Move is running
	queue     []byte   // for Read
	closed    bool
}

// leg is one of the streams.
type leg struct {
	*dial.Stream
	pumped bool // a goroutine reads it, and Read does not
	err    error
}

// New returns a connection on s. The client must be allowed to publish and
// subscribe under the inbox prefix. last is its previous connection, or nil.
func New(s *dial.Stream, noEcho bool, inbox string, last *Conn) *Conn {
	c := &Conn{noEcho: noEcho, inbox: inbox, current: &leg{Stream: s}, wake: make(chan struct{}, 1), subs: table{subs: map[string]*sub{}}}
	c.changed.L = &c.mu
	if last != nil {
		last.mu.Lock()
		defer last.mu.Unlock()
		if c.machine = last.machine.sequel(&c.subs); c.machine != nil {
			c.next, last.machine = c.current, nil
		}
	}
	return c
}

// Move puts the client on to. After an error the client is still on from, and
// to must be closed.
func (c *Conn) Move(ctx context.Context, from, to *dial.Stream) error {
	if err := compatible(from.Link(), to.Link()); err != nil {
		return err
	}
	m, err := c.begin(from, to)
	if err != nil {
		return err
	}
	ticker := time.NewTicker(time.Millisecond)
	defer ticker.Stop()
	for interrupted := ctx.Done(); !c.flush(m, from, to); {
		var cause error
		select {
		case <-c.wake:
		case <-ticker.C:
		case <-interrupted:
			interrupted, cause = nil, context.Cause(ctx)
		}
		c.mu.Lock()
		switch now := time.Now(); {
		case cause != nil && from.Context().Err() != nil:
			m.lostOld(context.Cause(from.Context()), now)
		case cause != nil:
			m.interrupt(cause, now)
		case c.closed:
			m.interrupt(net.ErrClosed, now)
		default:
			m.tick(now)
		}
		c.collect()
		c.mu.Unlock()
	}
	return m.err
}

// compatible says why a client cannot be moved without being told.
func compatible(from, to *dial.Link) error {
	a, _ := from.Info()
	b, _ := to.Info()
	switch {
	case a.Cluster != b.Cluster || a.Cluster == "":
		return errors.New("the servers are not of one cluster")
	case a.RemoteAccount != b.RemoteAccount && a.RemoteAccount != "" && b.RemoteAccount != "":
		return fmt.Errorf(`the login is for another account, "%s"`, text.Excerpt(b.RemoteAccount))
	case b.MaxPayload < a.MaxPayload:
		return fmt.Errorf("the new server's max_payload is smaller, at %d", b.MaxPayload)
	case a.Headers != b.Headers:
		return errors.New("only one of the servers supports headers")
	}
	return nil
}

func (c *Conn) begin(from, to *dial.Stream) (*machine, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The last move may still be expecting copies.
	for limit := time.Now().Add(twinPatience + time.Second); c.machine != nil; c.collect() {
		if c.closed || c.current.err != nil || time.Now().After(limit) {
			return nil, errBacklog
		}
		c.mu.Unlock()
		time.Sleep(time.Millisecond)
		c.mu.Lock()
	}
	if c.closed || c.current.Stream != from {
		return nil, net.ErrClosed
	}
	info, _ := to.Link().Info()
	c.machine = newMachine(&c.subs, options{
		probe: c.inbox + ".natscout-" + rand.Text(), noEcho: c.noEcho, rtt: from.Link().RTT() + to.Link().RTT(), info: info.Line(),
	}, time.Now())
	c.moving, c.old, c.next = true, c.current, &leg{Stream: to, pumped: true}
	go c.pump(c.next)
	return c.machine, nil
}

// flush writes the machine's output, and reports whether that was its last.
func (c *Conn) flush(m *machine, from, to *dial.Stream) (last bool) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	toOld, toNew := m.take()
	last = m.decided()
	c.mu.Unlock()

	// A link that cannot be written to fails its reader too.
	_, _ = to.Write(toNew)
	_, _ = from.Write(toOld)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.moving = !last
	c.collect()
	return last
}

// pump reads a leg while a move needs it read, whatever the client is doing.
func (c *Conn) pump(l *leg) {
	buf := make([]byte, 32<<10)
	for {
		n, err := l.Read(buf)
		c.mu.Lock()
		c.feed(l, buf[:n], err)
		for len(c.queue) > maxQueued && !c.closed && (c.machine != nil || l == c.current) {
			c.changed.Wait()
		}
		// A leg that has been left is drained until its owner closes it.
		done := err != nil || c.machine == nil && l == c.current
		l.pumped = !done
		c.changed.Broadcast()
		c.mu.Unlock()
		if done {
			return
		}
	}
}

// feed takes what a leg has read.
func (c *Conn) feed(l *leg, data []byte, err error) {
	l.err = err
	switch m, now := c.machine, time.Now(); {
	case m != nil && l == c.old:
		if m.fromOld(data, now); err != nil {
			m.lostOld(err, now)
		}
	case m != nil && l == c.next:
		if m.fromNew(data, now); err != nil {
			m.lostNew(err, now)
		}
	case l == c.current:
		c.subs.count(data, false)
		c.queue = append(c.queue, data...)
	}
	c.collect()
}

// collect acts on the machine's state after it has had input.
func (c *Conn) collect() {
	defer c.changed.Broadcast()
	m := c.machine
	if m == nil {
		return
	}
	if m.phase == tail {
		c.current = c.next
	}
	if !c.moving && m.over(time.Now()) {
		m.finish()
		c.machine, c.old, c.next = nil, nil, nil
	}
	if !c.closed {
		c.queue = append(c.queue, m.toApp...)
	}
	m.toApp = m.toApp[:0]
	if len(m.toOld)+len(m.toNew) > 0 || c.moving && m.decided() {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch l := c.current; {
		case len(c.queue) > 0:
			n := copy(p, c.queue)
			if c.queue = c.queue[n:]; len(c.queue) == 0 {
				c.queue = nil
			}
			c.changed.Broadcast()
			return n, nil
		case l.err != nil && !c.moving:
			return 0, l.err
		case l.err != nil || l.pumped:
			c.changed.Wait()
		case c.machine != nil:
			l.pumped = true
			go c.pump(l)
		default:
			c.mu.Unlock()
			n, err := l.Read(p)
			c.mu.Lock()
			if c.machine == nil {
				c.subs.count(p[:n], false)
				return n, err
			}
			c.feed(l, p[:n], err)
		}
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	plain := onlyMessages(p)
	c.writing.Lock()
	c.mu.Lock()
	if m := c.machine; m != nil && m.holding {
		c.writing.Unlock()
		defer c.mu.Unlock()
		for m.held = append(m.held, p...); len(m.held) > maxQueued && !c.closed; {
			c.changed.Wait()
		}
		return len(p), nil
	}
	defer c.writing.Unlock()
	l, out := c.current, p
	if !plain {
		out = c.subs.sent(nil, p)
		c.collect()
	}
	c.mu.Unlock()

	n, err := l.Write(out)
	if err != nil {
		return min(n, len(p)), err
	}
	return len(p), nil
}

// Close ends a move that is under way, so that it sends what it has held, and
// closes the stream.
func (c *Conn) Close() error {
	limit := time.Now().Add(dial.Linger)
	defer time.AfterFunc(dial.Linger, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Broadcast()
	}).Stop()

	c.mu.Lock()
	c.closed = true
	for c.changed.Broadcast(); c.moving && time.Now().Before(limit); {
		c.changed.Wait()
	}
	l := c.current
	c.mu.Unlock()
	return l.Close()
}

func (c *Conn) stream() *dial.Stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current.Stream
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.stream().LocalAddr() }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.stream().RemoteAddr() }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error { return c.stream().SetDeadline(t) }

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.stream().SetReadDeadline(t) }

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.stream().SetWriteDeadline(t) }
