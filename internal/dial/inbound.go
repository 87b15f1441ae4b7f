package dial

import (
	"context"
	"math"
	"slices"

	"github.com/natscout/natscout/internal/proto"
)

// inbound is the reader's state.
type inbound struct {
	scanner   proto.Scanner
	held      []byte // the start of a line whose end has not come yet
	unscanned bool   // held may hold whole lines too
	ready     []byte // scanned, but not in the caller's buffer
	err       error  // due once ready is empty
}

// Read returns what the server sent, less the PONGs that answer the stream's
// own PINGs. It reads straight into p and scans it in place.
func (s *Stream) Read(p []byte) (int, error) {
	in := &s.in
	for len(p) > 0 {
		if len(in.ready) > 0 {
			n := copy(p, in.ready)
			if in.ready = in.ready[n:]; len(in.ready) == 0 {
				in.ready = nil
			}
			return n, nil
		}
		if in.err != nil && !in.unscanned {
			s.Abort(in.err)
			return 0, context.Cause(s.ctx)
		}

		inPlace := len(in.held) <= len(p)/2
		var buf []byte
		if inPlace {
			buf = p[:copy(p, in.held):len(p)]
		} else {
			buf, in.held = slices.Grow(in.held, 32<<10), nil
		}
		out := s.sift(s.receive(buf))
		s.dog.heard()
		if !inPlace {
			in.ready = append(out[:len(out):len(out)], in.ready...)
		} else if len(out) > 0 {
			return len(out), nil
		}
	}
	return 0, nil
}

// receive appends to buf what one read brings.
func (s *Stream) receive(buf []byte) []byte {
	if s.in.unscanned {
		s.in.unscanned = false
		return buf
	}
	s.dog.reading.Store(true)
	n, err := s.Conn.Read(buf[len(buf):cap(buf)])
	s.dog.reading.Store(false)
	if n > 0 {
		s.parting.Store(nil)
	}
	if s.in.err = err; err != nil {
		if said := s.parting.Load(); said != nil {
			s.in.err = *said
		}
	}
	return buf[:len(buf)+n]
}

// sift acts on the lines in buf, and returns its front with what the reader
// is to see. An unfinished last line is held back. After a line that is
// rewritten, the new text is made ready and all the rest is held back.
func (s *Stream) sift(buf []byte) []byte {
	in := &s.in
	kept, pos := 0, 0
	for {
		n, line := in.scanner.Next(buf[pos:], math.MaxInt)
		keep := n + len(line)
		if line != nil {
			instead, err := s.onLine(line)
			if instead != nil {
				keep, in.ready = n, instead
			}
			if err != nil {
				in.err = err
				return buf[:kept+copy(buf[kept:], buf[pos:pos+n])]
			}
		}
		if kept < pos {
			copy(buf[kept:], buf[pos:pos+keep])
		}
		kept, pos = kept+keep, pos+n+len(line)
		if in.unscanned = len(in.ready) > 0; line == nil || in.unscanned {
			break
		}
	}

	if cap(in.held) > 4<<10 {
		in.held = nil // a long line does not pin its memory
	}
	if in.held = append(in.held[:0], buf[pos:]...); len(in.held) > proto.MaxLine && !in.unscanned && in.err == nil {
		in.err = proto.ErrLongLine
	}
	return buf[:kept]
}

// onLine acts on a line that is no message. If the reader is not to see that
// line, it returns what the reader sees instead, which may be empty.
func (s *Stream) onLine(line []byte) (instead []byte, err error) {
	op, arg := proto.Parse(line)
	switch op {
	case proto.Pong:
		if s.pings.answered() {
			return []byte{}, nil
		}
	case proto.InfoOp:
		if info, err := s.link.parseInfo(arg); err == nil { // else ignored, as by nats.go
			s.hooks.Info(info)
		}
	case proto.Err:
		said := proto.ParseError(arg, s.link.secrets...)
		if s.hooks.Fatal != nil && s.hooks.Fatal(said) {
			return nil, said
		}
		if !said.Survivable() {
			s.parting.Store(&said)
		}
	default:
	}
	if s.hooks.Rewrite != nil {
		return s.hooks.Rewrite(op, arg), nil
	}
	return nil, nil
}
