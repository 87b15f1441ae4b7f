package splice

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzCount checks that counting deliveries, at any chunking, agrees with
// cutting the same stream into frames.
func FuzzCount(f *testing.F) {
	f.Add([]byte("MSG a 1 11\r\nMSG a 2 0\r\n\r\nPING\r\nHMSG b 2 r 2 3\r\nabc\r\nMSG b 2 0\r\n\r\nMSG b 2 0\r\n\r\nMSG a 1"), []byte{2, 30})
	f.Fuzz(func(t *testing.T, stream, sizes []byte) {
		var whole, framed, pending []byte
		wantRest := eachFrame(nil, stream, func(f frame) { whole = append(whole, f.all...) })
		require.Equal(t, string(stream), string(whole)+string(wantRest))

		subs := table{subs: map[string]*sub{}}
		subs.sent(nil, []byte("SUB a 1\r\nSUB b q 2\r\nUNSUB 2 2\r\n"))
		endless, limited := subs.subs["1"], subs.subs["2"]
		delivered := map[string]int{}
		for i, rest := 0, whole; len(rest) > 0; i++ {
			size := 1
			if len(sizes) > 0 {
				size = min(len(rest), 1+int(sizes[i%len(sizes)]))
			}
			chunk := bytes.Clone(rest[:size])
			pending = eachFrame(pending, chunk, func(f frame) {
				framed = append(framed, f.all...)
				delivered[string(f.sid)]++
			})
			require.Equal(t, size, subs.count(chunk, false))
			require.Equal(t, len(pending) == 0, subs.payload == 0 && len(subs.line) == 0, "both see the same gaps")
			clear(chunk) // the caller reuses its buffer
			rest = rest[size:]
		}
		require.Equal(t, whole, framed)
		require.Equal(t, delivered["1"], endless.delivered)
		require.Equal(t, min(2, delivered["2"]), limited.delivered)
		require.Equal(t, delivered["2"] >= 2, limited.gone)
		require.Zero(t, subs.count([]byte("PING\r\n"), true), "it stops in a gap")
	})
}
