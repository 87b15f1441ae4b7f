package relay

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLoopWriterRenamesOnlySubscriptionsHoweverTheyAreSplit(t *testing.T) {
	const messages = "LMSG a 13\r\nLS+ $LDS.in\r\n\r\nHMSG a + r q 1 12\r\n\nLS- $LDS.in\r\nLMSG a 0\r\n\r\nLS+ other\r\n"
	const in = "LS+ $LDS.a\r\n" + messages + "LS- $LDS.b q 1\r\nPING\r\n"
	for size := 1; size <= len(in); size++ {
		var out strings.Builder
		w := &loopWriter{dst: &out, rename: bytes.ToUpper}
		for chunk := range slices.Chunk([]byte(in), size) {
			n, err := w.Write(chunk)
			require.NoError(t, err)
			require.Len(t, chunk, n)
		}
		require.Equal(t, "LS+ $LDS.A\r\n"+messages+"LS- $LDS.B q 1\r\nPING\r\n", out.String(), "in writes of %d bytes", size)
	}
}
