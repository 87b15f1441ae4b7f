package switchover

import (
	"bytes"
	"sync"
)

// maxPooled is the size of the largest buffer that is used again.
const maxPooled = 1 << 20

var pool = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// buffer is a queue of bytes that holds no memory while it is empty.
type buffer struct {
	own *bytes.Buffer
	// While own is nil, the queue is the first n bytes of borrowed.
	borrowed []byte
	n        int
}

// borrow spares an empty buffer a copy for as long as it is given p, from its
// start and in order. The buffer must be cleared or kept before p changes.
func (q *buffer) borrow(p []byte) { q.borrowed, q.n = p, 0 }

// keep copies what the buffer has borrowed.
func (q *buffer) keep() {
	if q.own == nil && q.n > 0 {
		q.own = pool.Get().(*bytes.Buffer)
		q.own.Write(q.borrowed[:q.n])
	}
	q.borrowed, q.n = nil, 0
}

func (q *buffer) add(p []byte) {
	if len(p) == 0 {
		return
	}
	if q.own == nil && q.n < len(q.borrowed) && &q.borrowed[q.n] == &p[0] {
		q.n += len(p)
		return
	}
	q.keep()
	if q.own == nil {
		q.own = pool.Get().(*bytes.Buffer)
	}
	q.own.Write(p)
}

func (q *buffer) len() int { return len(q.bytes()) }

func (q *buffer) bytes() []byte {
	if q.own == nil {
		return q.borrowed[:q.n]
	}
	return q.own.Bytes()
}

// discard drops the first n bytes of a buffer that has borrowed none.
func (q *buffer) discard(n int) {
	q.own.Next(n)
	if q.own.Len() == 0 {
		q.clear()
	}
}

func (q *buffer) clear() {
	if q.own != nil && q.own.Cap() <= maxPooled {
		q.own.Reset()
		pool.Put(q.own)
	}
	*q = buffer{}
}
