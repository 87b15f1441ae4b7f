package compression

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/text"
)

// loop is a connection that reads what was written to it.
type loop struct {
	net.Conn
	data bytes.Buffer
}

func (l *loop) Read(p []byte) (int, error)  { return l.data.Read(p) }
func (l *loop) Write(p []byte) (int, error) { return l.data.Write(p) }

// FuzzNegotiation checks that a hub is asked only for a mode that it knows, and that
// the link then carries any data at any round trip.
func FuzzNegotiation(f *testing.F) {
	for _, mode := range []string{"", "ACCEPT", "off", "best", "s2_uncompressed"} {
		for _, hubMode := range []string{auto, accept, uncompressed, "not supported", `"}`} {
			f.Add(mode, hubMode, []byte{0, 5, 50}, uint8(20), []byte("LMSG a 1\r\nx\r\n"))
		}
	}
	f.Fuzz(func(t *testing.T, mode, hubMode string, millis []byte, rtt uint8, data []byte) {
		var thresholds []time.Duration
		for _, ms := range millis {
			thresholds = append(thresholds, time.Duration(int8(ms))*time.Millisecond)
		}
		start, err := New(mode, thresholds)
		if err != nil {
			require.True(t, text.Printable(err.Error()), "%q", err)
			return
		}
		var wire loop
		c, err := start(&wire, hubMode)
		require.NoError(t, err)
		if c == nil {
			require.Zero(t, wire.data.Len(), "a link without compression asks for none")
			return
		}
		known := append(slices.Clone(levels), auto)
		require.Contains(t, append(known, accept), hubMode)
		_, arg := proto.Parse(wire.data.Next(wire.data.Len()))
		asked, err := proto.ParseInfo(arg)
		require.NoError(t, err)
		require.Contains(t, known, asked.Compression)

		for _, rtt := range []time.Duration{time.Duration(rtt) * time.Millisecond, 0} {
			c.NoteRTT(rtt)
			_, err = c.Write(data)
			require.NoError(t, err)
		}
		got, err := io.ReadAll(c)
		require.NoError(t, err)
		require.Equal(t, string(data)+string(data), string(got))
	})
}
