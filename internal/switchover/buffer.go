package switchover

import (
	"bytes"
	"sync"
)

// maxPooled is the size of the largest buffer that is used again.
const maxPooled = 1 << 20

var pool = sync.Pool{New: func() any { return bytes.NewBuffer(make([]byte, 0, 176<<10)) }}

// buffer is a queue of bytes that holds no memory while it is empty.
type buffer struct{ b *bytes.Buffer }

func (q *buffer) add(p []byte) {
	if q.b == nil {
		q.b = pool.Get().(*bytes.Buffer)
	}
	q.b.Write(p)
}

func (q *buffer) len() int { return len(q.bytes()) }

func (q *buffer) bytes() []byte {
	if q.b == nil {
		return nil
	}
	return q.b.Bytes()
}

// read moves the front of a buffer that is not empty to p.
func (q *buffer) read(p []byte) int {
	n := copy(p, q.b.Next(len(p)))
	if q.b.Len() == 0 {
		q.clear()
	}
	return n
}

func (q *buffer) clear() {
	if q.b != nil && q.b.Cap() <= maxPooled {
		q.b.Reset()
		pool.Put(q.b)
	}
	q.b = nil
}
