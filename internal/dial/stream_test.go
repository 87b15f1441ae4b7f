package dial

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/proto"
)

const deadAfter = 10 * time.Second

// pipeServer speaks just enough NATS over pipes to run on a fake clock, which
// real sockets cannot. Like a kernel, it buffers what it has yet to read.
type pipeServer struct {
	rate   int // bytes a second that it reads; 0 is no limit
	frozen atomic.Bool
	deaf   atomic.Bool // frozen for connections that are logged in only
	dials  atomic.Int32

	ctx   context.Context
	first net.Conn
	wg    sync.WaitGroup
}

func (s *pipeServer) dial(context.Context, string) (net.Conn, error) {
	client, server := net.Pipe()
	if s.dials.Add(1) == 1 {
		s.first = server
	}
	context.AfterFunc(s.ctx, func() { _ = server.Close() })
	if !s.frozen.Load() {
		s.wg.Go(func() { s.serve(server) })
	}
	return client, nil
}

func (s *pipeServer) serve(conn net.Conn) {
	buffered, fill := io.Pipe()
	defer buffered.Close()
	chunks := make(chan []byte, 1024) // 4 MiB
	s.wg.Go(func() {
		defer close(chunks)
		for {
			chunk := make([]byte, 4<<10)
			n, err := conn.Read(chunk)
			if err != nil {
				return
			}
			chunks <- chunk[:n]
		}
	})
	s.wg.Go(func() {
		defer fill.Close()
		for chunk := range chunks {
			if s.frozen.Load() || s.deaf.Load() {
				<-s.ctx.Done()
			} else if s.rate > 0 && s.ctx.Err() == nil {
				time.Sleep(time.Duration(len(chunk)) * time.Second / time.Duration(s.rate))
			}
			_, _ = fill.Write(chunk)
		}
	})

	_, _ = io.WriteString(conn, "INFO {\"server_id\":\"pipe\"}\r\n")
	for r := bufio.NewReader(buffered); ; {
		line, err := r.ReadString('\n')
		if err != nil {
			return
		}
		var size int
		if _, err := fmt.Sscanf(line, "PUB a %d", &size); err == nil {
			_, _ = r.Discard(size + 2)
		} else if line == proto.PingLine {
			_, _ = io.WriteString(conn, proto.PongLine)
		}
	}
}

// harness is a stream to a pipeServer.
type harness struct {
	*Stream
	server *pipeServer
	ended  chan error
	infos  chan proto.Info
}

func newHarness(t *testing.T, rate int) *harness {
	h := &harness{server: &pipeServer{rate: rate, ctx: t.Context()}, ended: make(chan error, 1), infos: make(chan proto.Info, 8)}
	d := Dialer{Timeout: time.Minute, Network: Network{Custom: h.server.dial}}
	l, err := d.Dial(t.Context(), Target{Server: discovery.Server{URL: "127.0.0.1"}})
	require.Nil(t, err)
	require.Nil(t, l.Login(t.Context(), proto.Client{}))
	h.Stream = l.Stream(deadAfter, Hooks{
		Info: func(info proto.Info) { h.infos <- info },
		End:  func(err error) { h.ended <- err },
	})
	t.Cleanup(func() {
		h.Abort(net.ErrClosed)
		h.server.wg.Wait()
	})
	return h
}

// drain reads the stream, and returns what it has read once the stream ends.
func (h *harness) drain() <-chan string {
	read := make(chan string, 1)
	go func() {
		all, _ := io.ReadAll(h)
		read <- string(all)
	}()
	return read
}

func publish(size int) []byte {
	return fmt.Appendf(nil, "PUB a %d\r\n%s\r\n", size, strings.Repeat("x", size))
}

// flood writes messages of the given size until the stream ends.
func (h *harness) flood(size int, pause time.Duration) {
	h.server.wg.Go(func() {
		for batch := bytes.Repeat(publish(size), max(1, 32<<10/size)); ; time.Sleep(pause) {
			if _, err := h.Write(batch); err != nil {
				return
			}
		}
	})
}

// endsWithin returns why the stream ends within d, or nil if it does not.
func (h *harness) endsWithin(d time.Duration) error {
	select {
	case err := <-h.ended:
		return err
	case <-time.After(d):
		return nil
	}
}

var loads = map[string]func(*harness){
	"idle":           func(*harness) {},
	"trickle":        func(h *harness) { h.flood(128, time.Second) },
	"busy":           func(h *harness) { h.flood(128, 0) },
	"large messages": func(h *harness) { h.flood(1<<20, 0) },
}

func eachLoad(t *testing.T, rate int, test func(*testing.T, *harness)) {
	for name, load := range loads {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHarness(t, rate)
				h.drain()
				load(h)
				require.NoError(t, h.endsWithin(3*time.Second))
				test(t, h)
			})
		})
	}
}

func TestFrozenServerIsNoticedWithinDeadAfter(t *testing.T) {
	eachLoad(t, 1<<20, func(t *testing.T, h *harness) {
		h.server.frozen.Store(true)
		assert.ErrorIs(t, h.endsWithin(deadAfter+time.Second/2), nats.ErrStaleConnection)
	})
}

func TestProbeNoticesAFrozenServerWithinASecond(t *testing.T) {
	eachLoad(t, 1<<20, func(t *testing.T, h *harness) {
		h.server.frozen.Store(true)
		time.Sleep(10 * time.Millisecond) // for an answer that was on its way
		h.Probe()
		assert.ErrorIs(t, h.endsWithin(time.Second), nats.ErrStaleConnection)
	})
}

func TestDeadLinkToALiveServerIsNoticed(t *testing.T) {
	eachLoad(t, 1<<20, func(t *testing.T, h *harness) {
		h.server.deaf.Store(true)
		synctest.Wait()
		allowance := time.Duration(max(h.pings.backlog(), 32<<10)) * (time.Second / slowestLink)
		assert.ErrorIs(t, h.endsWithin(2*deadAfter+allowance), nats.ErrStaleConnection)
	})
}

func TestSlowLinkIsNotTakenForDead(t *testing.T) {
	eachLoad(t, 10<<10, func(t *testing.T, h *harness) {
		for range 10 {
			h.Probe()
			require.NoError(t, h.endsWithin(3*deadAfter))
		}
	})
}

func TestStalledReaderDoesNotCountAgainstTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0)
		require.NoError(t, h.endsWithin(6*deadAfter))
		h.server.frozen.Store(true)
		assert.ErrorIs(t, h.endsWithin(deadAfter), nats.ErrStaleConnection)
	})
}

func TestHalfSentFrameDoesNotCountAgainstTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0)
		h.drain()
		_, err := io.WriteString(h, "PUB a 100\r\nx")
		require.NoError(t, err)
		assert.NoError(t, h.endsWithin(6*deadAfter))
	})
}

func TestASignOfLifeCountsEvenIfTheTimeIsUpToo(t *testing.T) {
	w, sign := watchdog{stream: &Stream{ctx: t.Context()}}, make(chan struct{})
	close(sign)
	for range 100 {
		require.True(t, w.await(sign, 0))
	}
}

func TestReaderSeesOnlyThePongsItAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1<<20)
		read := h.drain()
		// The payloads look like PINGs, and the writes cut frames anywhere.
		decoys := bytes.Repeat([]byte("PUB a 4\r\nPING\r\n"), 5000)
		stream := bytes.Repeat(append(decoys, proto.PingLine...), 7)
		for ; len(stream) > 0; stream = stream[min(1001, len(stream)):] {
			n, err := h.Write(stream[:min(1001, len(stream))])
			require.NoError(t, err)
			require.Equal(t, min(1001, len(stream)), n)
		}
		time.Sleep(3 * deadAfter)
		require.NoError(t, h.Close())
		assert.Equal(t, strings.Repeat(proto.PongLine, 7), <-read)
		assert.Zero(t, h.server.dials.Load()-1, "no second connection was needed")
	})
}

func TestReadPassesFramesAndReportsInfo(t *testing.T) {
	long := fmt.Sprintf("INFO {\"server_name\":%q}\r\n", strings.Repeat("n", 100<<10))
	sent := "MSG a 1 9\r\nINFO {}\r\n\r\n" + long + "PING\r\nINFO {\"ldm\":true}\r\nMSG a 1 0\r\n\r\n"
	for name, wrap := range map[string]func(io.Reader) io.Reader{
		"whole": func(r io.Reader) io.Reader { return r }, "byte by byte": iotest.OneByteReader,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHarness(t, 0)
				go func() {
					_, _ = io.WriteString(h.server.first, sent)
					_ = h.server.first.Close()
				}()
				got, err := io.ReadAll(wrap(h))
				require.NoError(t, err)
				assert.Equal(t, sent, string(got))
				require.Len(t, h.infos, 2)
				assert.Len(t, (<-h.infos).Name, 100<<10)
				assert.True(t, (<-h.infos).LameDuckMode)
			})
		})
	}
}

func TestEndlessLineEndsTheStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0)
		go func() { _, _ = io.WriteString(h.server.first, "INFO "+strings.Repeat("x", 2*proto.MaxLine)) }()
		assert.Empty(t, <-h.drain())
		assert.ErrorIs(t, <-h.ended, proto.ErrLongLine)
	})
}

func TestServersLastErrorIsTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0)
		h.drain()
		_, _ = io.WriteString(h.server.first, "-ERR 'User Authentication Expired'\r\n")
		_ = h.server.first.Close()
		assert.ErrorIs(t, <-h.ended, nats.ErrAuthExpired)
	})
}

func TestCloseWaitsForPongsThatWouldResetTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1<<20)
		h.drain()
		_, err := h.Write(bytes.Repeat(publish(1000), 100))
		require.NoError(t, err)
		require.True(t, h.pings.aheadOfData())

		start := time.Now()
		require.NoError(t, h.Close())
		assert.False(t, h.pings.aheadOfData())
		assert.Less(t, time.Since(start), Linger)
	})
}

// repeater reads the same bytes for ever, and discards what is written.
type repeater struct {
	net.Conn
	data []byte
}

func (r repeater) Read(p []byte) (int, error) { return copy(p, r.data), nil }
func (repeater) Write(p []byte) (int, error)  { return len(p), nil }
func (repeater) Close() error                 { return nil }

func TestMessagesCostNoAllocation(t *testing.T) {
	conn := repeater{data: []byte(strings.Repeat("MSG a 1 3\r\nabc\r\n", 100) + proto.PongLine)}
	s := (&Link{conn: conn, socket: conn}).Stream(time.Hour, Hooks{End: func(error) {}})
	defer s.Abort(net.ErrClosed)
	in, out := make([]byte, 32<<10), bytes.Repeat(publish(128), 100)
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		_, _ = s.Write(out)
		_, _ = s.Read(in)
	}))
}
