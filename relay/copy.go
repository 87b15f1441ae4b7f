package relay

import (
	"cmp"
	"io"
	"sync"
)

// A direction waits with a small buffer of its own. It takes a large one only while
// its source has a backlog, so that a quiet connection holds little memory.
const (
	smallBuffer = 4 << 10
	largeBuffer = 128 << 10
)

var largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// copyStep passes on what one read into buf brings, and returns its length.
type copyStep func(buf []byte) (int, error)

func readThenWrite(src io.Reader, dst io.Writer) copyStep {
	return func(buf []byte) (int, error) {
		n, err := src.Read(buf)
		if n == 0 {
			return 0, err
		}
		_, writeErr := dst.Write(buf[:n])
		return n, cmp.Or(writeErr, err)
	}
}

// copyAll repeats step until it fails.
func copyAll(step copyStep) {
	small := make([]byte, smallBuffer)
	for {
		n, err := step(small)
		if err == nil && n > smallBuffer/2 {
			large := largeBuffers.Get().(*[largeBuffer]byte)
			// Any other length has emptied the source, or has gone into a large frame's own buffer.
			for n = largeBuffer; err == nil && n > largeBuffer-smallBuffer && n <= largeBuffer; {
				n, err = step(large[:])
			}
			largeBuffers.Put(large)
		}
		if err != nil {
			return
		}
	}
}
