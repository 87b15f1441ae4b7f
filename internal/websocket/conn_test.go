package websocket

import (
	"bytes"
	"compress/flate"
	"crypto/rand"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gobwas/httphead"
	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsflate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var agreeable = wsflate.Parameters{ServerNoContextTakeover: true, ClientNoContextTakeover: true}

// upgrade runs an upgrade over a pipe, on which a write waits for its reader.
// early arrives together with the response.
func upgrade(tb testing.TB, compression bool, answer wsflate.Parameters, early []byte) (*Conn, net.Conn, error) {
	tb.Helper()
	client, server := net.Pipe()
	tb.Cleanup(func() { client.Close(); server.Close() })
	go func() {
		var response bytes.Buffer
		u := ws.Upgrader{Negotiate: func(httphead.Option) (httphead.Option, error) { return answer.Option(), nil }}
		_, err := u.Upgrade(struct {
			io.Reader
			io.Writer
		}{server, &response})
		assert.NoError(tb, err)
		_, _ = server.Write(append(response.Bytes(), early...))
	}()
	c, err := Upgrade(client, Request{URL: &url.URL{Host: "hub"}, Compression: compression})
	return c, server, err
}

func pair(tb testing.TB, compression bool) (*Conn, net.Conn) {
	tb.Helper()
	c, server, err := upgrade(tb, compression, agreeable, nil)
	require.NoError(tb, err)
	return c, server
}

func frame(op ws.OpCode, fin bool, rsv byte, payload string) []byte {
	f := ws.NewFrame(op, fin, []byte(payload))
	f.Header.Rsv = rsv
	return ws.MustCompileFrame(f)
}

func data(payload string) []byte { return frame(ws.OpBinary, true, 0, payload) }

// deflated compresses s as a message, ending it with a last block or a flush.
func deflated(s string, last bool) string {
	var out bytes.Buffer
	w, _ := flate.NewWriter(&out, flate.BestSpeed)
	_, _ = io.WriteString(w, s)
	if last {
		_ = w.Close()
		return out.String() + "\x00"
	}
	_ = w.Flush()
	return out.String()[:out.Len()-len(flushMark)]
}

// play sends script in writes of step bytes and hangs up.
func play(server net.Conn, script []byte, step int) {
	go func() {
		defer server.Close()
		for part := range slices.Chunk(script, step) {
			if _, err := server.Write(part); err != nil {
				return
			}
		}
	}()
}

func TestFragmentsAndControlFrames(t *testing.T) {
	long := string(bytes.Repeat([]byte(rand.Text()), 400))
	packed := deflated(long, false)
	ping, pong := frame(ws.OpPing, true, 0, "ping"), frame(ws.OpPong, true, 0, "")
	script := slices.Concat(
		data("a"), data(""), ping,
		frame(ws.OpText, false, 0, "b"), ping, frame(ws.OpContinuation, false, 0, ""), pong, frame(ws.OpContinuation, true, 0, long),
		frame(ws.OpBinary, false, rsvDeflate, packed[:9]), ping, frame(ws.OpContinuation, false, 0, packed[9:]), pong, frame(ws.OpContinuation, true, 0, ""),
		frame(ws.OpBinary, true, rsvDeflate, deflated("c", true)), frame(ws.OpBinary, true, rsvDeflate, deflated("", false)),
		data(long[:126]), frame(ws.OpClose, true, 0, ""), data("too late"))
	for _, step := range []int{1, 7, len(script)} {
		for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader} {
			c, server := pair(t, true)
			play(server, script, step)
			got, err := io.ReadAll(wrap(c))
			require.NoError(t, err)
			require.Equal(t, "ab"+long+long+"c"+long[:126], string(got))
		}
	}
}

func TestFramesBehindTheResponse(t *testing.T) {
	c, server, err := upgrade(t, false, agreeable, data("INFO")[:4])
	require.NoError(t, err)
	play(server, []byte("FO"), 2)
	got, err := io.ReadAll(c)
	require.NoError(t, err)
	assert.Equal(t, "INFO", string(got))
}

func TestUnusableCompression(t *testing.T) {
	for _, answer := range []wsflate.Parameters{{}, {ServerNoContextTakeover: true, ClientMaxWindowBits: 9}} {
		_, _, err := upgrade(t, true, answer, nil)
		require.ErrorContains(t, err, "compression parameters")
	}
}

func TestBadFrames(t *testing.T) {
	var oversize bytes.Buffer
	require.NoError(t, ws.WriteHeader(&oversize, ws.Header{Fin: true, OpCode: ws.OpBinary, Length: MaxMessage + 1}))
	start := frame(ws.OpBinary, false, 0, "a")
	for name, tt := range map[string]struct {
		script      []byte
		compression bool
		want        error
	}{
		"oversize":                {oversize.Bytes(), false, ErrTooLarge},
		"masked":                  {ws.MustCompileFrame(ws.MaskFrame(ws.NewBinaryFrame(nil))), false, ws.ErrProtocolMaskUnexpected},
		"compression not agreed":  {frame(ws.OpBinary, true, rsvDeflate, "a"), false, ws.ErrProtocolNonZeroRsv},
		"compressed continuation": {slices.Concat(start, frame(ws.OpContinuation, true, rsvDeflate, "")), true, ws.ErrProtocolNonZeroRsv},
		"stray continuation":      {frame(ws.OpContinuation, true, 0, "a"), false, ws.ErrProtocolContinuationUnexpected},
		"message in a message":    {slices.Concat(start, data("b")), false, ws.ErrProtocolContinuationExpected},
		"long ping":               {frame(ws.OpPing, true, 0, string(make([]byte, 126))), false, ws.ErrProtocolControlPayloadOverflow},
		"cut in a header":         {data("abc")[:1], false, io.ErrUnexpectedEOF},
		"cut in a payload":        {data("abc")[:3], false, io.ErrUnexpectedEOF},
		"cut between fragments":   {start, false, io.ErrUnexpectedEOF},
		"cut while compressed":    {frame(ws.OpBinary, true, rsvDeflate, deflated("abc", false))[:4], true, io.ErrUnexpectedEOF},
		"not DEFLATE":             {frame(ws.OpBinary, true, rsvDeflate, "\xff\xff"), true, flate.CorruptInputError(1)},
	} {
		t.Run(name, func(t *testing.T) {
			c, server := pair(t, tt.compression)
			play(server, tt.script, len(tt.script))
			for range 2 {
				_, err := io.ReadAll(c)
				require.ErrorIs(t, err, tt.want)
			}
		})
	}
}

func TestInflateBomb(t *testing.T) {
	const limit = 1 << 20
	c, server := pair(t, true)
	c.in.limit = limit
	message := func(size int) []byte {
		return frame(ws.OpBinary, true, rsvDeflate, deflated(string(make([]byte, size)), false))
	}
	play(server, slices.Concat(message(limit), message(8*limit)), 4096)
	n, err := io.Copy(io.Discard, c)
	require.ErrorIs(t, err, ErrTooLarge)
	assert.EqualValues(t, 2*limit, n)
}

func TestReadGoesOnAfterATimeout(t *testing.T) {
	c, server, err := upgrade(t, false, agreeable, data("abc")[:1])
	require.NoError(t, err)
	require.NoError(t, c.SetReadDeadline(time.Unix(1, 0)))
	_, err = c.Read(make([]byte, 8))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	require.NoError(t, c.SetReadDeadline(time.Time{}))
	play(server, data("abc")[1:], 8)
	got, err := io.ReadAll(c)
	require.NoError(t, err)
	assert.Equal(t, "abc", string(got))
}

func nextFrame(t *testing.T, r io.Reader) (ws.OpCode, string) {
	t.Helper()
	f, err := ws.ReadFrame(r) //nolint:staticcheck // the frames are our own
	require.NoError(t, err)
	return f.Header.OpCode, string(ws.UnmaskFrame(f).Payload)
}

func TestPingWhileTheWriterIsBlocked(t *testing.T) {
	c, server := pair(t, false)
	go func() { _, _ = io.WriteString(c, "stuck") }()
	first := make([]byte, 1)
	_, err := server.Read(first)
	require.NoError(t, err)

	go func() {
		_, _ = server.Write(slices.Concat(frame(ws.OpPing, true, 0, "1"), frame(ws.OpPing, true, 0, "2"), data("x")))
	}()
	_, err = c.Read(make([]byte, 1))
	require.NoError(t, err)

	_, payload := nextFrame(t, io.MultiReader(bytes.NewReader(first), server))
	assert.Equal(t, "stuck", payload)
	op, payload := nextFrame(t, server)
	assert.Equal(t, ws.OpPong, op)
	assert.Equal(t, "2", payload)
}

func TestChunksAndClose(t *testing.T) {
	c, server := pair(t, false)
	go func() {
		_, _ = c.Write(make([]byte, MaxChunk+1))
		c.LimitChunks(2)
		_, _ = io.WriteString(c, "abc")
		assert.NoError(t, c.Close())
	}()
	for _, want := range []string{string(make([]byte, MaxChunk)), "\x00", "ab", "c"} {
		_, payload := nextFrame(t, server)
		require.Equal(t, want, payload)
	}
	op, _ := nextFrame(t, server)
	assert.Equal(t, ws.OpClose, op)
	_, err := io.WriteString(c, "late")
	require.ErrorIs(t, err, errWriteClosed)
}

// loop is a connection that discards writes and repeats one frame.
type loop struct {
	net.Conn
	frame []byte
	at    int
}

func (*loop) Write(p []byte) (int, error) { return len(p), nil }

func (l *loop) Read(p []byte) (int, error) {
	n := copy(p, l.frame[l.at:])
	l.at = (l.at + n) % len(l.frame)
	return n, nil
}

// BenchmarkMessage writes and reads 16 KiB with no socket, to show allocations.
func BenchmarkMessage(b *testing.B) {
	payload := bytes.Repeat([]byte("legible "), 2048)
	for name, wire := range map[string][]byte{
		"plain":      data(string(payload)),
		"compressed": frame(ws.OpBinary, true, rsvDeflate, deflated(string(payload), false)),
	} {
		b.Run(name, func(b *testing.B) {
			c, _ := pair(b, name == "compressed")
			c.out.conn = &loop{frame: wire}
			c.in.src.Reset(c.out.conn)
			b.ReportAllocs()
			for b.Loop() {
				_, writeErr := c.Write(payload)
				if _, err := io.ReadFull(c, payload); err != nil || writeErr != nil {
					b.Fatal(err, writeErr)
				}
			}
		})
	}
}
