package natsconn

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/link"
	"github.com/natscout/natscout/internal/splice"
	"github.com/natscout/natscout/internal/wire"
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
func (b *bridge) leave(from, to *link.Stream) error {
	if err := b.movable(); err != nil {
		return err
	}
	c := b.carrier.Load()
	h := &hold{from: from, to: to, released: make(chan struct{})}
	h.room, h.full = context.WithCancel(from.Context())
	defer h.full()
	c.flush()
	b.session.Owe(func() { h.settle(b.nc) })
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
	if flushed && backoff.Sleep(from.Context(), link.Linger) {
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
	defer time.AfterFunc(lastCheck+2*h.to.Link().RTT(), func() { h.to.Abort(errGoneSilent) }).Stop()
	return answers(h.to)
}

// answers makes a round trip on a stream that has no subscription and no reader.
func answers(s *link.Stream) error {
	if _, err := io.WriteString(s, wire.PingLine); err != nil {
		return err
	}
	for lines := bufio.NewReader(byteWise{s}); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return err
		}
		switch op, _ := wire.Parse(line); op {
		case wire.Pong:
			return nil
		case wire.Ping:
			_, _ = io.WriteString(s, wire.PongLine) // a failure reaches the reader too
		}
	}
}

// byteWise keeps a bufio.Reader from reading ahead.
type byteWise struct{ io.Reader }

func (r byteWise) Read(p []byte) (int, error) { return r.Reader.Read(p[:1]) }

// splice makes a seamless move.
func (b *bridge) splice(ctx context.Context, from, to *link.Stream) error {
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
	changed := b.nc.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer b.nc.RemoveStatusListener(changed)
	if b.nc.IsReconnecting() {
		select {
		case <-changed:
		case <-time.After(link.Linger):
		}
	}
	if status := b.nc.Status(); status != nats.CONNECTED {
		return fmt.Errorf("the connection is %s", status)
	}
	return nil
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
	b.session.Settle()
	if c := b.carrier.Load(); c != nil {
		_ = c.Conn.Close()
	}
}

// hold keeps what nats.go writes during an ordinary move.
type hold struct {
	from, to *link.Stream
	room     context.Context // ends when it is full, or the old stream has ended
	full     context.CancelFunc
	released chan struct{} // closed if the move is called off
	reading  sync.Mutex    // held while to is read
	stalled  bool

	mu        sync.Mutex
	frames    []byte
	collected bool // frames includes what nats.go had not written
	delivered bool
}

// keep takes p, and reports whether the hold is now over its limit.
func (h *hold) keep(p []byte) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.frames = append(h.frames, p...)
	return len(h.frames) > maxHeld
}

// overflow runs under nats.go's lock, which nats.go needs to reconnect. So it
// cannot wait for that, and sends to the new server directly.
func (h *hold) overflow() error {
	if !h.stalled { // nats.go's lock guards it
		h.stalled = true
		backoff.Sleep(h.from.Context(), maxStall) // the old server's backlog goes first
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.send(h.to)
}

// send passes on the messages alone: nats.go restores all else by itself.
func (h *hold) send(w io.Writer) error {
	messages := wire.Messages(h.frames)
	if h.frames = nil; len(messages) == 0 {
		return nil
	}
	_, err := w.Write(messages)
	return err
}

// deliver sends the hold's messages on the connection that follows the move.
func (h *hold) deliver(w io.Writer) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.delivered = true
	return h.send(w)
}

// collect adds what nats.go has not written. It must be between connections.
func (h *hold) collect(nc *nats.Conn) {
	if !h.collected {
		h.collected, h.frames = true, append(h.frames, unsent(nc)...)
	}
}

// settle sends all that nc, which has closed, accepted during the move.
func (h *hold) settle(nc *nats.Conn) {
	defer time.AfterFunc(link.Linger, func() { h.to.Abort(nats.ErrConnectionClosed) }).Stop()
	h.reading.Lock()
	defer h.reading.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.delivered {
		return
	}
	h.collect(nc)
	h.delivered, h.frames = true, append(h.frames, pending(nc)...)
	if h.send(h.to) == nil {
		_ = answers(h.to) // closing any sooner could reset the connection
	}
}

// unsent returns what nats.go had accepted but not yet written when its
// connection ended. It is about to discard that, and has no way to ask for it,
// so this looks, and only looks, at its write buffer. Nothing changes that
// buffer between connections.
func unsent(nc *nats.Conn) []byte {
	if !canSeeUnsent {
		return nil
	}
	return writerOf(nc).FieldByName("bufs").Bytes()
}

// pending returns what nats.go, which has closed, accepted while reconnecting.
func pending(nc *nats.Conn) []byte {
	if !canSeeUnsent {
		return nil
	}
	buffer := writerOf(nc).FieldByName("pending")
	if buffer.IsNil() {
		return nil
	}
	return (*bytes.Buffer)(buffer.UnsafePointer()).Bytes()
}

func writerOf(nc *nats.Conn) reflect.Value {
	return reflect.ValueOf(nc).Elem().FieldByName("bw").Elem()
}

// canSeeUnsent says whether this version of nats.go has its buffers where they
// are expected. If not, a move loses no publish either, but fails requests.
var canSeeUnsent = func() bool {
	writer, ok := reflect.TypeFor[nats.Conn]().FieldByName("bw")
	if !ok || writer.Type.Kind() != reflect.Pointer || writer.Type.Elem().Kind() != reflect.Struct {
		return false
	}
	unsent, _ := writer.Type.Elem().FieldByName("bufs")
	pending, _ := writer.Type.Elem().FieldByName("pending")
	return unsent.Type == reflect.TypeFor[[]byte]() && pending.Type == reflect.TypeFor[*bytes.Buffer]()
}()
