package websocket

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
)

const (
	// flushMark ends a flushed DEFLATE stream. RFC 7692 leaves it off the wire.
	flushMark = "\x00\x00\xff\xff"
	// streamEnd completes a message with that mark and an empty last block.
	streamEnd = flushMark + "\x01" + flushMark
)

// deflater is what compressing one message takes.
type deflater struct {
	flate *flate.Writer
	out   bytes.Buffer
}

var deflaters = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.BestSpeed) // fails only for a bad level
	return &deflater{flate: w}
}}

// deflate compresses p into dst and returns the size, if that is below len(p).
func deflate(dst, p []byte) (n int, smaller bool) {
	d := deflaters.Get().(*deflater)
	defer deflaters.Put(d)
	d.out.Reset()
	d.flate.Reset(&d.out)
	_, _ = d.flate.Write(p) // a bytes.Buffer takes everything
	_ = d.flate.Flush()
	n = d.out.Len() - len(flushMark)
	if n >= len(p) {
		return 0, false
	}
	return copy(dst, d.out.Bytes()[:n]), true
}

// inflater is what decompressing one message takes.
type inflater struct {
	message  message
	buffered *bufio.Reader // of message
	flate    io.Reader     // of buffered
	size     int64         // inflated so far
}

var inflaters = sync.Pool{New: func() any {
	f := &inflater{}
	f.buffered = bufio.NewReaderSize(&f.message, 16<<10)
	f.flate = flate.NewReader(f.buffered)
	return f
}}

func borrowInflater(r *reader) *inflater {
	f := inflaters.Get().(*inflater)
	f.message, f.size = message{frames: r, end: streamEnd}, 0
	f.buffered.Reset(&f.message)
	_ = f.flate.(flate.Resetter).Reset(f.buffered, nil) // it does no I/O
	return f
}

// inflate reads from the current message, and gives the inflater back at its end.
func (r *reader) inflate(p []byte) (int, error) {
	f := r.inflater
	n, err := f.flate.Read(p)
	f.size += int64(n)
	if f.size > r.limit {
		return 0, fmt.Errorf("%w: it inflates to more than %d bytes", ErrTooLarge, r.limit)
	}
	switch {
	case err == nil:
		return n, nil
	case f.message.err != nil:
		return n, f.message.err
	case !errors.Is(err, io.EOF):
		return n, fmt.Errorf("bad compressed WebSocket message: %w", err)
	case n > 0:
		return n, nil // deliver this before waiting for anything
	}
	// A sender that ends the stream itself leaves padding behind.
	if _, err := f.buffered.WriteTo(io.Discard); err != nil {
		return 0, err
	}
	f.message, r.inflater = message{}, nil
	inflaters.Put(f)
	return 0, nil
}

// message reads one message across its frames, and then end.
type message struct {
	frames *reader
	end    string
	err    error // of the connection, as opposed to the compressed data
}

func (m *message) Read(p []byte) (n int, err error) {
	r := m.frames
	for m.err == nil && r.left == 0 && r.fragmented {
		m.err = r.nextFrame()
	}
	switch {
	case m.err != nil:
		return 0, m.err
	case r.left > 0:
		n, err = r.payload(p)
		if !errors.Is(err, io.EOF) {
			m.err = err
		}
		return n, m.err
	case m.end == "":
		return 0, io.EOF
	}
	n = copy(p, m.end)
	m.end = m.end[n:]
	return n, nil
}
