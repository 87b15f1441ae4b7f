package file

import (
	"bytes"
	"encoding/binary"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/text"
)

func FuzzParse(f *testing.F) {
	for _, list := range []string{
		"a:1 # first\n\n[::1]:2\n{\"url\":\"b\"}\nbad url\n", "[\n\"a\",\n{\"url\":\"b\",\"zone\":\"z\"},\n3\n]", "# none", "\xff\xfea\x00",
	} {
		f.Add([]byte(list))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		want, err := parse(data)
		if err != nil {
			require.True(t, text.Printable(err.Error()), "%q", err)
			require.Zero(t, want)
		}
		require.False(t, len(want.servers) == 0 && len(want.skipped) > 0, "bad records alone must not empty the list")
		if !utf8.Valid(data) || bytes.ContainsAny(data, "\r\x00") {
			return
		}
		for _, bad := range want.skipped {
			require.True(t, 1 <= bad.line && bad.line <= lineAt(data, len(data)), "line %d", bad.line)
		}

		windows := "\ufeff" + string(bytes.ReplaceAll(data, newline, []byte("\r\n")))
		wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(windows)))
		for _, saved := range [][]byte{[]byte(windows), wide} {
			got, gotErr := parse(saved)
			require.Equal(t, err, gotErr)
			require.Equal(t, want, got)
		}
	})
}
