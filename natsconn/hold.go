package natsconn

import (
	"bytes"
	"context"
	"io"
	"reflect"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
)

// hold keeps what nats.go writes during an ordinary move.
type hold struct {
	from, to *dial.Stream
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
	messages := proto.Messages(h.frames)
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
	defer h.to.AbortAfter(dial.Linger, nats.ErrConnectionClosed).Stop()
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
		_ = h.to.RoundTrip() // closing any sooner could reset the connection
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
