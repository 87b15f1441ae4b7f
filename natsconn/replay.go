package natsconn

import (
	"bytes"
	"net"
	"time"

	"github.com/natscout/natscout/internal/link"
	"github.com/natscout/natscout/internal/wire"
)

// replay is a logged-in stream that lets nats.go go through its own handshake:
// it plays back the server's INFO and a PONG, and swallows CONNECT and PING.
type replay struct {
	*link.Stream
	greeting []byte
	loggedIn bool
}

func newReplay(s *link.Stream) *replay {
	info, _ := s.Link().Info()
	return &replay{Stream: s, greeting: append(info.Line(), wire.PongLine...)}
}

func (r *replay) Read(p []byte) (int, error) {
	if r.greeting == nil {
		return r.Stream.Read(p)
	}
	n := copy(p, r.greeting)
	if r.greeting = r.greeting[n:]; len(r.greeting) == 0 {
		r.greeting = nil
	}
	return n, nil
}

func (r *replay) Write(p []byte) (int, error) {
	if r.loggedIn {
		return r.Stream.Write(p)
	}
	r.loggedIn = bytes.HasSuffix(p, []byte(wire.PingLine))
	return len(p), nil
}

// failedConn is a connection whose reads and writes fail with err.
type failedConn struct{ err error }

func (c failedConn) Read([]byte) (int, error)       { return 0, c.err }
func (c failedConn) Write([]byte) (int, error)      { return 0, c.err }
func (failedConn) Close() error                     { return nil }
func (failedConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (failedConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (failedConn) SetDeadline(time.Time) error      { return nil }
func (failedConn) SetReadDeadline(time.Time) error  { return nil }
func (failedConn) SetWriteDeadline(time.Time) error { return nil }
