package compression

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/s2"
)

// rttPeriod is how long every round trip must have been longer before s2_auto takes
// a higher level. One that is long by itself has most likely waited behind a burst.
const rttPeriod = 30 * time.Second

// blockSize is the most that is compressed in one piece. A link holds three buffers of
// this size, which by default would be 1 MiB each. A hub's larger blocks are still read.
const blockSize = 128 << 10

// conn compresses what is written to it, and expands what is read. One goroutine
// may read while another writes.
type conn struct {
	net.Conn
	setting setting
	source  countingReader
	reader  *s2.Reader

	writer      *s2.Writer
	writerLevel string
	encoded     bytes.Buffer

	mu          sync.Mutex    // guards the fields below
	rtt         time.Duration // what the level goes by
	shortest    time.Duration // of this period
	periodStart time.Time
}

func newConn(inner net.Conn, s setting) *conn {
	c := &conn{Conn: inner, setting: s}
	c.source.Reader = inner
	// The buffer saves a system call for each block's header.
	c.reader = s2.NewReader(bufio.NewReaderSize(&c.source, 32<<10), s2.ReaderAllocBlock(blockSize))
	return c
}

func (c *conn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// Write sends p at once, and in one write.
func (c *conn) Write(p []byte) (int, error) {
	if level := c.level(); level != c.writerLevel {
		c.writer, c.writerLevel = newWriter(level), level
	}
	// Each write is a stream of its own, since a writer's index grows with its stream.
	c.encoded.Reset()
	c.writer.Reset(&c.encoded)
	if _, err := c.writer.Write(p); err != nil {
		return 0, err
	}
	if _, err := c.Conn.Write(c.encoded.Bytes()); err != nil {
		return 0, err
	}
	return len(p), nil
}

func newWriter(level string) *s2.Writer {
	opts := []s2.WriterOption{s2.WriterConcurrency(1), s2.WriterFlushOnWrite(), s2.WriterBlockSize(blockSize)}
	switch level {
	case uncompressed:
		opts = append(opts, s2.WriterUncompressed())
	case better:
		opts = append(opts, s2.WriterBetterCompression())
	case best:
		opts = append(opts, s2.WriterBestCompression())
	}
	return s2.NewWriter(nil, opts...)
}

func (c *conn) level() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.setting.levelFor(c.rtt)
}

// NoteRTT implements [dial.CompressedConn].
func (c *conn) NoteRTT(rtt time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.periodStart.IsZero() {
		c.rtt, c.shortest, c.periodStart = rtt, rtt, time.Now()
	}
	c.rtt, c.shortest = min(c.rtt, rtt), min(c.shortest, rtt)
	if time.Since(c.periodStart) >= rttPeriod {
		c.rtt, c.shortest, c.periodStart = c.shortest, rtt, time.Now()
	}
}

// Received implements [dial.CompressedConn].
func (c *conn) Received() int64 { return c.source.count.Load() }

type countingReader struct {
	io.Reader
	count atomic.Int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}
