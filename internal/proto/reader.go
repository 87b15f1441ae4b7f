package proto

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
)

// MaxLine is the length of the longest protocol line, INFO included.
const MaxLine = 1 << 20

// Whole tells [Reader.Next] to return no message in parts.
const Whole = math.MaxInt

// ErrLongLine reports a line over [MaxLine].
var ErrLongLine = fmt.Errorf("protocol line is longer than %d bytes", MaxLine)

// maxIdleStorage is the most memory that a Reader keeps between frames.
const maxIdleStorage = 4 << 10

// Reader cuts one direction of a connection into frames. It works in its
// caller's buffer, and copies only the start of a frame whose end has not come.
// The zero value stands at the start of a frame.
type Reader struct {
	// Frame is the current frame. It is valid until the next call of Next, Feed
	// or Fill.
	Frame

	data    []byte // from the current frame on
	used    int    // of data, by the current frame
	storage []byte
	missing int // bytes to come of a message that is read in parts
	err     error
}

// Buffered returns the bytes that follow the current frame.
func (r *Reader) Buffered() []byte { return r.data[r.used:] }

// Borrowed is [Reader.Buffered] if that is in the caller's buffer, where Next leaves
// it as it is, and otherwise nil.
func (r *Reader) Borrowed() []byte {
	if len(r.data) == 0 || cap(r.storage) > 0 && &r.storage[:1][0] == &r.data[0] {
		return nil
	}
	return r.Buffered()
}

// Err returns [ErrLongLine] once a line has been too long.
func (r *Reader) Err() error { return r.err }

// Feed adds p, which must not change until Next has returned false.
func (r *Reader) Feed(p []byte) {
	if len(r.Buffered()) == 0 {
		r.data, r.used = p, 0
		return
	}
	r.keep()
	r.storage = append(r.storage, p...)
	r.data = r.storage
}

// Fill adds what one read of src brings. It reads into p, behind what is
// buffered, unless that takes over half of p. inPlace says that it did, so that
// the next frame starts at p[0].
func (r *Reader) Fill(src io.Reader, p []byte) (inPlace bool, err error) {
	buf := p[:0:len(p)]
	inPlace = 2*len(r.Buffered()) < len(p)
	if inPlace {
		buf = append(buf, r.Buffered()...)
	} else {
		r.keep()
		r.storage = slices.Grow(r.storage, max(len(p), 1<<10))
		buf = r.storage
	}
	n, err := src.Read(buf[len(buf):cap(buf)])
	r.data, r.used = buf[:len(buf)+n], 0
	return inPlace, err
}

// keep moves what is buffered to the reader's own storage.
func (r *Reader) keep() {
	rest := r.Buffered()
	if cap(r.storage) > maxIdleStorage && len(rest) < cap(r.storage)/8 {
		r.storage = nil
	}
	r.storage = append(r.storage[:0], rest...)
	r.data, r.used = r.storage, 0
}

// Next moves on to the next frame, and reports whether there is one. It waits
// for all of a message up to the size maxWhole. A larger one it returns as far
// as it has come, and the rest in Payload frames.
func (r *Reader) Next(maxWhole int) bool {
	r.data, r.used = r.Buffered(), 0
	length := r.missing
	if length > 0 {
		r.Frame = Frame{Op: Payload}
	} else if end := bytes.IndexByte(r.data, '\n'); end >= 0 {
		length = r.parse(r.data[:end+1])
	} else if len(r.data) > MaxLine {
		r.err = ErrLongLine
	}

	incomplete := length > len(r.data) && r.Op != Payload && r.Size <= maxWhole
	if length == 0 || len(r.data) == 0 || incomplete {
		r.Frame = Frame{}
		r.keep()
		return false
	}
	r.used = min(length, len(r.data))
	r.missing = length - r.used
	r.Bytes, r.Partial = r.data[:r.used], r.missing > 0
	return true
}

// Extend adds to the current message those that follow it with the same line,
// but for a size of up to maxSize. It stops once they take maxBytes, and returns
// how many messages Bytes then holds. Busy streams are full of such runs, and
// comparing is cheaper than parsing.
func (r *Reader) Extend(maxSize, maxBytes int) int {
	data, count, end := r.data, 1, r.used
	line, head, length := data[:r.lineSize], data[:r.sizeAt], r.used
	if len(line) >= 16 && len(line) <= 32 {
		// The usual line is covered by its first and last 16 bytes, which take no call to compare.
		first, last := [16]byte(line), [16]byte(line[len(line)-16:])
		for rest := data[end:]; end < maxBytes && len(rest) >= length; rest = rest[length:] {
			if [16]byte(rest) != first || [16]byte(rest[len(line)-16:]) != last {
				break
			}
			count, end = count+1, end+length
		}
	}
	for end < maxBytes && end+length <= len(data) && bytes.HasPrefix(data[end:], line) {
		count, end = count+1, end+length
	}
	for end < maxBytes && bytes.HasPrefix(data[end:], head) {
		size, at := 0, end+len(head)
		for stop := min(len(data), at+maxDigits); at < stop && data[at]-'0' <= 9; at++ {
			size = size*10 + int(data[at]-'0')
		}
		next := at + size + 2*len(crlf)
		if at == end+len(head) || next > len(data) || size > maxSize || data[at] != '\r' || data[at+1] != '\n' {
			break
		}
		count, end = count+1, next
	}
	r.used, r.Bytes = end, data[:end]
	return count
}

// Frames yields the whole frames in p.
func Frames(p []byte) iter.Seq[*Frame] {
	return func(yield func(*Frame) bool) {
		r := Reader{data: p}
		for r.Next(Whole) && yield(&r.Frame) {
			continue
		}
	}
}
