package dial

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/natscout/natscout/internal/proto"
)

var pingLine = []byte(proto.PingLine)

// outbound is the writer's state.
type outbound struct {
	wantPing atomic.Bool // set while a PING waits for the writer to finish
	midFrame atomic.Bool // the last write stopped within a frame

	mu        sync.Mutex
	scanner   proto.Scanner
	held      []byte // the start of a line whose end has not come yet
	untilPing int    // bytes that may go out before the next PING is due
}

// Write sends p. Between its frames it puts a PING every so many bytes, so
// that a server which is working through a backlog keeps answering, and is not
// taken for dead.
func (s *Stream) Write(p []byte) (int, error) {
	s.out.mu.Lock()
	n, err := s.write(p)
	s.out.midFrame.Store(!s.out.scanner.Between())
	s.out.mu.Unlock()
	if s.out.wantPing.Load() {
		s.ping()
	}
	return n, err
}

func (s *Stream) write(p []byte) (int, error) {
	out := &s.out
	buf, extra := p, len(out.held)
	if extra > 0 {
		buf = slices.Concat(out.held, p)
	}
	sent, pos := 0, 0
	for {
		n, line := out.scanner.Next(buf[pos:], out.untilPing)
		pos += n + len(line)
		out.untilPing -= n + len(line)
		if line != nil {
			if op, _ := proto.Parse(line); op == proto.Ping {
				out.untilPing = s.pings.asked(pos-sent, false)
			}
			continue
		}

		n, err := s.send(buf[sent:pos])
		sent += n
		due := out.untilPing <= 0 && out.scanner.Between()
		if err == nil && due {
			err = s.sendPing()
		}
		if err != nil {
			return max(0, sent-extra), err
		}
		if !due {
			break
		}
	}

	if out.held = append([]byte(nil), buf[pos:]...); len(out.held) > proto.MaxLine {
		s.Abort(proto.ErrLongLine)
		return 0, proto.ErrLongLine
	}
	return len(p), nil
}

// ping sends a PING as soon as no write is under way and no frame is half sent.
// It blocks on a full socket, until that drains or the stream ends.
func (s *Stream) ping() {
	if s.out.wantPing.Store(true); !s.out.mu.TryLock() {
		return
	}
	defer s.out.mu.Unlock()
	s.out.wantPing.Store(false)
	if s.out.untilPing = 0; s.out.scanner.Between() {
		_ = s.sendPing() // a failure shows as silence, or to the reader
	}
}

func (s *Stream) sendPing() error {
	s.out.untilPing = s.pings.asked(len(pingLine), true)
	_, err := s.send(pingLine)
	return err
}

func (s *Stream) send(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.pings.sent.Add(int64(len(p)))
	n, err := s.Conn.Write(p)
	if err == nil {
		return n, nil
	}
	// After a timeout the frames are out of step. Any other error reaches the
	// reader too, once it has had what the server sent before.
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.Abort(err)
	}
	if s.ctx.Err() != nil {
		err = context.Cause(s.ctx)
	}
	return n, err
}
