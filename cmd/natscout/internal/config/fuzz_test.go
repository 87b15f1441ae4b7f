package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/text"
)

// FuzzLoad reads a relay's file, and writes its tree out as for nats-server. It
// leaves out whatever names another file or a variable of the environment, and
// LoadLeaf, in which nats-server would open files and URLs.
func FuzzLoad(f *testing.F) {
	f.Add("relay {\n listen: 4222\n urls: [\"nats://u:p@127.0.0.1\", localhost]\n local_token: 't'\n timeout: \"2s\"\n max_conn: 1k\n}\n")
	f.Add("v1 = 2s\nrelay { leaf: true, source: \"ws://localhost/a\", stagger: $v1, selector: nearest, profiles { p { user: u, pass: p } } }\n")
	f.Add("a: [1.5, -2, 2020-01-02T03:04:05Z, \"\\x00\\n\", {b: off}] # c\n'd\"': (\ntext\n)\n")
	f.Add(`a'"b: 1`)
	f.Add("v.1: 2, b: $v.1, c: { v2: [], d: $v2 }")
	f.Add("a: [[], {}, '', 0.0000001, -0.0, 9223372036854775807, 0001-01-01T00:00:00Z]")
	reachesOut := regexp.MustCompile(`include|tls|cred|\$[^v]`)
	path := filepath.Join(f.TempDir(), "main.conf")

	f.Fuzz(func(t *testing.T, content string) {
		if !utf8.ValidString(content) || reachesOut.MatchString(strings.ToLower(content)) {
			return
		}
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		defer os.Remove(path)
		r, err := LoadRelay(path)
		if err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				require.True(t, strings.HasPrefix(line, path+":") && text.Printable(line), "%q", line)
			}
		} else {
			require.NotZero(t, len(r.Config.Upstream.Backends)+len(r.Sources))
		}

		root, err := parse(path)
		if err != nil {
			return
		}
		written := render(root).text
		require.NoError(t, os.Remove(path)) // overwriting makes some file systems sync
		require.NoError(t, os.WriteFile(path, written, 0o600))
		again, err := parse(path)
		require.NoError(t, err, "%s", written)
		require.Equal(t, valuesOf(root), valuesOf(again), "%s", written)
	})
}

// valuesOf spells out a tree without its layout.
func valuesOf(n *node) string {
	var parts []string
	for _, child := range n.children() {
		parts = append(parts, valuesOf(child))
	}
	switch n.value.(type) {
	case block:
		slices.Sort(parts)
	case list:
	default:
		parts = []string{fmt.Sprintf("%#v", n.value)}
	}
	return fmt.Sprintf("%q %T%s", n.key, n.value, parts)
}
