package natsconn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/splice"
)

const (
	// replyGrace, plus two round trips, is how long the old server is still read
	// after its last publish. A reply that comes later finds the new server,
	// unless it falls into the moment between the two.
	replyGrace = 20 * time.Millisecond
	// maxHeld is how many bytes of publishes a move holds before it makes the
	// publisher wait, and maxStall how long it does so.
	maxHeld  = 8 << 20
	maxStall = time.Second
	// lastCheck, plus two round trips, is how long the new server may take to
	// show that it is still there.
	lastCheck = 2 * time.Second
)

var errGoneSilent = errors.New("it stopped answering")

// leave makes an ordinary move. It holds new publishes back, lets the old server
// finish, and ends the stream under nats.go, which reconnects at once to the
// next. ForceReconnect would be simpler, but fails every request in flight.
func (b *bridge) leave(from, to *dial.Stream) error {
	if err := b.movable(); err != nil {
		return err
	}
	c := b.carrier.Load()
	h := &hold{from: from, to: to, released: make(chan struct{})}
	h.room, h.full = context.WithCancel(from.Context())
	defer h.full()
	c.flush()
	b.held.Store(h)
	c.begin(h)

	flushed := from.Flush(h.room)
	backoff.Sleep(h.room, replyGrace+2*from.Link().RTT())
	if err := h.check(); err != nil && c.release(h) {
		return fmt.Errorf("the new server failed in mid-move: %w", err)
	}
	if !canSeeUnsent && from.Context().Err() == nil {
		_ = b.nc.ForceReconnect() // which flushes, and closes the stream
	}
	// The server reads all that it has been sent before it hangs up. A proxy may
	// not pass the hint on, which matters no more once the server has had all.
	if from.CloseWrite() != nil && !flushed {
		flushed = from.Flush(context.Background())
	}
	if flushed && backoff.Sleep(from.Context(), dial.Linger) {
		from.Abort(failover.ErrMoved)
	}
	<-from.Context().Done()
	return nil
}

// check makes sure of the new server, at the last moment at which the old one
// can be kept.
func (h *hold) check() error {
	h.reading.Lock()
	defer h.reading.Unlock()
	if h.room.Err() != nil {
		return nil // there is no way back
	}
	defer h.to.AbortAfter(lastCheck+2*h.to.Link().RTT(), errGoneSilent).Stop()
	return h.to.RoundTrip()
}

// splice makes a seamless move.
func (b *bridge) splice(ctx context.Context, from, to *dial.Stream) error {
	if err := b.movable(); err != nil {
		return err
	}
	if err := b.carrier.Load().Conn.(*splice.Conn).Move(ctx, from, to); err != nil {
		return err
	}
	_ = b.nc.SetServerPool(pool(to)) // fails only once closed
	return nil
}

// movable waits for nats.go to finish a connect, and says why it cannot move.
func (b *bridge) movable() error {
	if <-b.opened; b.nc == nil {
		return nats.ErrConnectionClosed
	}
	ctx, cancel := context.WithTimeout(context.Background(), dial.Linger)
	defer cancel()
	_ = awaitReconnect(ctx, b.nc) // the status says more
	if status := b.nc.Status(); status != nats.CONNECTED {
		return fmt.Errorf("the connection is %s", status)
	}
	return nil
}

// awaitReconnect waits while nats.go is between connections.
func awaitReconnect(ctx context.Context, nc *nats.Conn) error {
	changed := nc.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer nc.RemoveStatusListener(changed)
	if !nc.IsReconnecting() {
		return nil
	}
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Drain is [nats.Conn.Drain]. It first lets a move that is under way finish,
// since nats.go abandons a drain when its connection ends.
func (c *Conn) Drain() error {
	changed := c.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer c.RemoveStatusListener(changed)
	if h := c.bridge.carrier.Load().holding(); h != nil && !c.IsClosed() {
		select {
		case <-changed:
		case <-h.released:
		case <-time.After(c.Opts.DrainTimeout):
		}
	}
	if c.session.Connected() { // nats.go may be about to take the new stream
		_ = c.bridge.movable() // Drain reports the state itself
	}
	return c.Conn.Drain()
}

// close sends what a move was still holding when the connection closed.
func (b *bridge) close() {
	if h := b.held.Load(); h != nil {
		h.settle(b.nc)
	}
	if c := b.carrier.Load(); c != nil {
		_ = c.Conn.Close()
	}
}
