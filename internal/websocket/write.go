package websocket

import (
	"bytes"
	"crypto/rand"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/gobwas/ws"
)

const (
	// minDeflate is the size below which compressing is not worth a try.
	minDeflate = 64
	// minGather is the size from which a gathering write beats a copy.
	minGather = 4 << 10
	// headroom is left for the header ahead of a payload, and keeps that aligned.
	headroom = 64
)

var errWriteClosed = errors.New("the WebSocket is closed for writing")

type frameBuffer [headroom + MaxChunk]byte

var frameBuffers = sync.Pool{New: func() any { return new(frameBuffer) }}

// writer turns a stream into frames.
type writer struct {
	conn           net.Conn
	mask, compress bool
	chunk          atomic.Int64

	mu      sync.Mutex // held while writing; guards the fields below
	err     error
	header  bytes.Buffer
	scratch [ws.MaxHeaderSize]byte
	parts   [2][]byte // backs gather
	gather  net.Buffers

	// pendingAnswer is the answer to the latest control frame, until it is being sent.
	pendingAnswer atomic.Pointer[ws.Frame]
}

func (w *writer) write(p []byte) (n int, err error) {
	for n < len(p) {
		chunk := p[n:min(len(p), n+int(w.chunk.Load()))]
		w.mu.Lock()
		err := w.send(ws.OpBinary, chunk)
		w.mu.Unlock()
		if err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

// answer sends a control frame without making the reader wait: a writer may be
// stuck until the server has been read from. At most one goroutine waits for
// its turn, with the latest answer, and closing the connection ends it.
func (w *writer) answer(op ws.OpCode, payload []byte) {
	earlier := w.pendingAnswer.Swap(new(ws.NewFrame(op, true, bytes.Clone(payload))))
	if earlier != nil {
		return
	}
	go func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		// The next write reports a failure.
		f := w.pendingAnswer.Swap(nil)
		if f.Header.OpCode == ws.OpClose {
			_ = w.sendClose()
		} else {
			_ = w.send(f.Header.OpCode, f.Payload)
		}
	}()
}

// sendClose sends the last frame, once. The caller holds mu.
func (w *writer) sendClose() error {
	if errors.Is(w.err, errWriteClosed) {
		return nil
	}
	if err := w.send(ws.OpClose, ws.NewCloseFrameBody(ws.StatusNormalClosure, "")); err != nil {
		return err
	}
	w.err = errWriteClosed
	return nil
}

// send writes one frame with one call to the socket. The caller holds mu.
func (w *writer) send(op ws.OpCode, p []byte) error {
	if w.err != nil {
		return w.err
	}
	h := ws.Header{Fin: true, OpCode: op, Length: int64(len(p)), Masked: w.mask}
	if _, tcp := w.conn.(*net.TCPConn); tcp && !w.mask && !w.compress && len(p) >= minGather {
		w.parts = [2][]byte{w.encode(h), p}
		w.gather = w.parts[:]
		_, w.err = w.gather.WriteTo(w.conn)
		w.parts[1] = nil
		return w.err
	}

	buf := frameBuffers.Get().(*frameBuffer)
	defer frameBuffers.Put(buf)
	payload := buf[headroom:]
	if w.compress && op == ws.OpBinary && len(p) >= minDeflate {
		if n, smaller := deflate(payload, p); smaller {
			h.Rsv, h.Length = rsvDeflate, int64(n)
		}
	}
	payload = payload[:h.Length]
	if h.Rsv == 0 {
		copy(payload, p)
	}
	if w.mask {
		key := w.scratch[:len(h.Mask)]
		_, _ = rand.Read(key) // it never fails
		h.Mask = [4]byte(key)
		ws.Cipher(payload, h.Mask, 0)
	}
	header := w.encode(h)
	frame := buf[headroom-len(header) : headroom+len(payload)]
	copy(frame, header)
	_, w.err = w.conn.Write(frame)
	return w.err
}

// encode returns h as it goes on the wire, until the next call.
func (w *writer) encode(h ws.Header) []byte {
	w.header.Reset()
	clear(w.scratch[:])
	_ = ws.WriteHeaderBuffer(&w.header, h, w.scratch[:]) // a bytes.Buffer takes everything
	return w.header.Bytes()
}
