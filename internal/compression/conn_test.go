package compression

import (
	"bytes"
	"io"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLevelFor(t *testing.T) {
	const ms = time.Millisecond
	for _, tc := range []struct {
		thresholds []time.Duration
		rtt        time.Duration
		want       string
	}{
		{defaultThresholds, 10 * ms, uncompressed},
		{defaultThresholds, 30 * ms, fast},
		{defaultThresholds, 70 * ms, better},
		{defaultThresholds, 200 * ms, best},
		{[]time.Duration{10 * ms}, 200 * ms, uncompressed},
		{[]time.Duration{10 * ms, 20 * ms}, 200 * ms, fast},
		{[]time.Duration{0, 0, 50 * ms}, ms, better},
	} {
		assert.Equal(t, tc.want, setting{mode: auto, thresholds: tc.thresholds}.levelFor(tc.rtt), "%v at %v", tc.thresholds, tc.rtt)
	}
}

func TestTheLevelFollowsTheRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConn(nil, setting{mode: auto, thresholds: defaultThresholds})
		c.NoteRTT(30 * time.Millisecond)
		c.NoteRTT(time.Second)
		assert.Equal(t, fast, c.level(), "after one long round trip")
		for range 2 {
			time.Sleep(rttPeriod)
			c.NoteRTT(70 * time.Millisecond)
		}
		assert.Equal(t, better, c.level(), "after a period of longer ones")
		c.NoteRTT(time.Millisecond)
		assert.Equal(t, uncompressed, c.level(), "after a shorter one")
	})
}

// echo reads back what was written to it.
type echo struct {
	net.Conn
	written bytes.Buffer
}

func (e *echo) Read(p []byte) (int, error)  { return e.written.Read(p) }
func (e *echo) Write(p []byte) (int, error) { return e.written.Write(p) }

func TestAQuietLinkHoldsLittleMemory(t *testing.T) {
	heap := func() int {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	c := newConn(new(echo), setting{mode: fast})
	requireEchoed(t, c, []byte("PING\r\n"))
	assert.Less(t, heap()-before, 512<<10)

	requireEchoed(t, c, bytes.Repeat([]byte("a write of many blocks "), 100_000))
}

func requireEchoed(t *testing.T, c *conn, sent []byte) {
	t.Helper()
	_, err := c.Write(sent)
	require.NoError(t, err)
	got := make([]byte, len(sent))
	_, err = io.ReadFull(c, got)
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, got), "the data has changed")
}
