package file

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
)

func inUTF16(order binary.AppendByteOrder, s string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := []discovery.Server{{URL: "nats://[::1]:4222"}, {URL: "tls://b.test:4222", Zone: "é #1"}}
	for _, clean := range []string{
		"# servers\n[::1]:4222 # first\n{\"url\": \"tls://b.test\", \"zone\": \"é #1\"}\n",
		"[\n\"[::1]:4222\",\n{\"url\": \"tls://b.test\", \"zone\": \"é #1\", \"new\": 1}\n]\n",
	} {
		for name, saved := range map[string]string{
			"clean":            clean,
			"BOM":              "\ufeff" + clean,
			"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
			"CR":               strings.ReplaceAll(clean, "\n", "\r"),
			"blanks":           "\n " + strings.ReplaceAll(clean, "\n", " \t\n\n  "),
			"capitals":         strings.NewReplacer("tls://b", "TLS://B", "url", "URL").Replace(clean),
			"no final newline": strings.TrimSpace(clean),
			"Ctrl-Z":           clean + "\x1a",
			"UTF-16LE":         inUTF16(binary.LittleEndian, "\ufeff"+clean),
			"UTF-16BE":         inUTF16(binary.BigEndian, "\ufeff"+clean),
			"UTF-16LE no BOM":  inUTF16(binary.LittleEndian, clean),
			"UTF-16BE no BOM":  inUTF16(binary.BigEndian, clean),
		} {
			l, err := parse([]byte(saved))
			require.NoError(t, err, name)
			require.Equal(t, want, l.servers, name)
			require.Empty(t, l.skipped, name)
		}
	}
}

func TestBadRecordsAreSkipped(t *testing.T) {
	for content, want := range map[string]string{
		"a\r\n\r\nu:secret@b\r\n":                          "credentials",
		"a\n#\nb:99999":                                    "port",
		"[\n\"a\",\n{\"url\":\n\"nats://u:secret@b\"}]":    "credentials",
		"[\n\"a\",\n7]":                                    "neither",
		"[\n\"a\",\n{\"url\":\"b\",\"zone\":\"caf\xe9\"}]": "UTF-8",
	} {
		l, err := parse([]byte(content))
		require.NoError(t, err)
		require.Equal(t, []discovery.Server{{URL: "nats://a:4222"}}, l.servers)
		require.Len(t, l.skipped, 1)
		require.Equal(t, 3, l.skipped[0].line, content)
		require.ErrorContains(t, l.skipped[0].err, want)
		require.NotContains(t, l.skipped[0].err.Error(), "secret")
	}
}

func TestBrokenFiles(t *testing.T) {
	for content, want := range map[string]string{
		"":                     "is empty",
		"\ufeff \n":            "is empty",
		"[\n\"a\",\n\"b\n":     "line 3: not valid JSON",
		"[\n\"a\",\n]":         "line 3: not valid JSON",
		"[\"a\"]\n[\"b\"]":     "line 2: not valid JSON",
		"# list\n[\n\"a\"\n]":  "line 1: not valid JSON",
		"\nhttp://a\nb:0":      "no valid record: line 2",
		"{\n\"servers\": 1\n}": "no valid record: line 1",
		"// list\n[\n{\"url\":\"a\"},\n{\"url\":\"b\"}\n]": "line 1: not valid JSON",
		"a\nb\x00\x00":   "line 2: has a NUL",
		"\xff\xfea\x00b": "UTF-16",
		strings.Repeat("a\n", discovery.MaxServers+1): "line 100001: over the limit",
	} {
		_, err := parse([]byte(content))
		require.ErrorContains(t, err, want)
	}
}
