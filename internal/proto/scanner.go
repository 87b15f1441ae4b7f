// Package proto knows as much of the NATS protocol as it takes to log in and to
// follow a stream from frame to frame.
package proto

import (
	"bytes"
	"fmt"
)

// MaxLine is the length of the longest protocol line, INFO included.
const MaxLine = 1 << 20

// maxDigits is the length of the longest size of a payload.
const maxDigits = 9

// ErrLongLine reports a line over [MaxLine].
var ErrLongLine = fmt.Errorf("protocol line is longer than %d bytes", MaxLine)

// Lines without arguments.
const (
	PingLine = "PING\r\n"
	PongLine = "PONG\r\n"
)

// Op is the kind of a protocol line.
type Op int

// The lines that natscout tells apart.
const (
	Other Op = iota
	Ping
	Pong
	OK
	Err
	InfoOp
	Connect
	Sub
	Unsub
)

var ops = [...][]byte{
	Ping: []byte("PING"), Pong: []byte("PONG"), OK: []byte("+OK"), Err: []byte("-ERR"),
	InfoOp: []byte("INFO"), Connect: []byte("CONNECT"), Sub: []byte("SUB"), Unsub: []byte("UNSUB"),
}

// Parse splits a line into its operation and its arguments.
func Parse(line []byte) (Op, []byte) {
	// A server reads an operation by its letters, whatever follows them.
	for op, name := range ops {
		if Op(op) != Other && len(line) >= len(name) && bytes.EqualFold(line[:len(name)], name) {
			return Op(op), bytes.TrimSpace(line[len(name):])
		}
	}
	return Other, nil
}

// Scanner follows the frames of one direction of a connection. The zero value
// stands at the start of a frame.
type Scanner struct {
	payload int // bytes left of the current message, with its CRLF
}

// Between reports whether the scanner stands between two frames.
func (s *Scanner) Between() bool { return s.payload == 0 }

// Next passes over the messages at the front of buf and returns their length.
// It stops at a whole line that is no message, which it returns too and counts
// as read; at an unfinished line, which the caller must present again with the
// bytes that follow; or between two frames once it has passed limit bytes.
func (s *Scanner) Next(buf []byte, limit int) (n int, line []byte) {
	for n = s.payload; n < len(buf) && n < limit; {
		end := bytes.IndexByte(buf[n:], '\n') + 1
		if end == 0 {
			break
		}
		line := buf[n : n+end]
		head, size := splitSize(line)
		if size < 0 {
			s.payload = 0
			return n, line
		}
		// Busy streams often repeat a line, or all but its size, and comparing is
		// cheaper than parsing.
		frame := end + size + len("\r\n")
		for n += frame; n < len(buf) && n < limit && bytes.HasPrefix(buf[n:], line); {
			n += frame
		}
		for n < len(buf) && n < limit && bytes.HasPrefix(buf[n:], head) {
			rest := sizedRest(buf[n+len(head):])
			if rest == 0 {
				break
			}
			n += len(head) + rest
		}
	}
	s.payload = max(0, n-len(buf))
	return n - s.payload, nil
}

// sizedRest returns the length of the rest of a message that has only its size
// left of its line, or 0 if buf does not start with a size and CRLF.
func sizedRest(buf []byte) int {
	size, i := 0, 0
	for ; i < len(buf) && i < maxDigits && buf[i]-'0' <= 9; i++ {
		size = size*10 + int(buf[i]-'0')
	}
	if i == 0 || i+1 >= len(buf) || buf[i] != '\r' || buf[i+1] != '\n' {
		return 0
	}
	return i + size + 2*len("\r\n")
}

// PayloadSize returns the size of the payload that follows line, or -1 if line
// does not start a message. In PUB, HPUB, MSG, HMSG, LMSG and RMSG alike, that
// size is the last argument.
func PayloadSize(line []byte) int {
	_, size := splitSize(line)
	return size
}

// splitSize is [PayloadSize], and also returns the line up to that size.
func splitSize(line []byte) (head []byte, size int) {
	const lower = 0x20
	if len(line) < len("PUB a 0\n") {
		return nil, -1
	}
	name := line
	if c := name[0] | lower; c == 'h' || c == 'l' || c == 'r' {
		name = name[1:]
	}
	a, b, c := name[0]|lower, name[1]|lower, name[2]|lower
	if (a != 'm' || b != 's' || c != 'g') && (a != 'p' || b != 'u' || c != 'b') {
		return nil, -1
	}

	i := len(line) - 1
	for line[i] <= ' ' && i > 0 {
		i--
	}
	unit := 1
	for ; i > 0 && line[i]-'0' <= 9 && unit < 1e9; i-- {
		size += int(line[i]-'0') * unit
		unit *= 10
	}
	if unit == 1 || line[i] > ' ' || i < len("PUB a") {
		return nil, -1
	}
	return line[:i+1], size
}

// Messages returns the messages in a run of whole frames, without other lines.
func Messages(frames []byte) []byte {
	var (
		s   Scanner
		out []byte
	)
	for {
		n, line := s.Next(frames, len(frames))
		if out = append(out, frames[:n]...); line == nil {
			return out
		}
		frames = frames[n+len(line):]
	}
}
