package dial

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

// Linger is the longest that closing a stream waits for the server.
const Linger = 500 * time.Millisecond

// Hooks connect a stream to its owner. They must not block.
type Hooks struct {
	// Info receives each INFO that follows the login.
	Info func(proto.Info)
	// Fatal reports whether an -ERR should end the stream unseen by its reader.
	Fatal func(proto.ServerError) bool
	// Rewrite, if set, may give the reader other bytes in place of a line that
	// is no message. It returns nil to leave the line as it is.
	Rewrite func(op proto.Op, arg []byte) []byte
	// End is called once, with the cause, or with nil after Close.
	End func(error)
}

// Stream is a logged-in link as a net.Conn. It follows the frames in both
// directions, which lets it put PINGs of its own between them and take their
// PONGs out again. One goroutine may read while another writes.
type Stream struct {
	net.Conn // for addresses and deadlines
	link     *Link
	hooks    Hooks

	in    inbound
	out   outbound
	pings ledger
	dog   watchdog

	ctx     context.Context // ends with the stream; its cause is the stream's error
	cancel  context.CancelCauseFunc
	once    sync.Once
	parting atomic.Pointer[proto.ServerError] // an -ERR that nothing has followed
}

// Stream hands the link over to a Stream, which ends it if the server is silent
// for deadAfter.
func (l *Link) Stream(deadAfter time.Duration, hooks Hooks) *Stream {
	s := &Stream{Conn: l.conn, link: l, hooks: hooks}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.in.held, l.unread = append([]byte(nil), l.unread...), nil
	s.in.unscanned = len(s.in.held) > 0
	s.out.untilPing = minSpacing
	s.pings.init()
	s.dog.start(s, deadAfter)
	return s
}

// Link returns the link under the stream.
func (s *Stream) Link() *Link { return s.link }

// Context ends with the stream, and has the stream's error as its cause.
func (s *Stream) Context() context.Context { return s.ctx }

// Close ends the stream. It first waits, up to [Linger], for the answers to
// PINGs that have data behind them: a PONG that meets a closed socket resets
// the connection, and the server then discards what it has not read yet.
func (s *Stream) Close() error {
	if said := s.parting.Load(); said != nil {
		s.Abort(*said)
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, Linger)
	defer cancel()
	s.CloseAfter(ctx)
	return nil
}

// CloseAfter is [Stream.Close] for a caller that can wait until ctx ends.
func (s *Stream) CloseAfter(ctx context.Context) {
	s.await(ctx, func() bool { return !s.pings.aheadOfData() })
	s.end(nil)
}

// Flush reports whether the server has read all that was written, before ctx or
// the stream ends. The stream's reader must be running.
func (s *Stream) Flush(ctx context.Context) bool {
	sent := s.pings.sent.Load()
	go s.ping()
	return s.await(ctx, func() bool { return s.pings.confirms(sent) })
}

// CloseWrite tells the server that no more is coming. It then sends what it has
// queued, and hangs up.
func (s *Stream) CloseWrite() error {
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	return s.link.CloseWrite()
}

// await checks done after each read, and reports whether it came true.
func (s *Stream) await(ctx context.Context, done func() bool) bool {
	for sign := s.dog.nextSign(); !done(); sign = s.dog.nextSign() {
		select {
		case <-sign:
		case <-ctx.Done():
			return false
		case <-s.ctx.Done():
			return false
		}
	}
	return true
}

// Abort ends the stream at once. Reads and writes then fail with cause.
func (s *Stream) Abort(cause error) { s.end(cause) }

// AbortAfter calls [Stream.Abort] after d, unless the timer is stopped.
func (s *Stream) AbortAfter(d time.Duration, cause error) *time.Timer {
	return time.AfterFunc(d, func() { s.Abort(cause) })
}

func (s *Stream) end(cause error) {
	s.once.Do(func() {
		if cause == nil {
			s.cancel(net.ErrClosed)
		} else {
			s.cancel(cause)
		}
		s.dog.stop()
		s.hooks.End(cause)
		if cause == nil {
			_ = s.link.Close()
		}
		s.link.abort()
	})
}
