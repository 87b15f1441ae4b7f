//go:build unix

package main

import (
	"encoding/json"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

// runOnTerminal returns what the binary sends to a terminal of 80 columns.
func runOnTerminal(t *testing.T, env []string, args ...string) string {
	t.Helper()
	screen, tty, err := pty.Open()
	require.NoError(t, err)
	defer screen.Close()
	require.NoError(t, pty.Setsize(screen, &pty.Winsize{Rows: 24, Cols: 80}))
	cmd := command(t, env, args...)
	cmd.Stdout, cmd.Stderr = tty, tty
	program.Start(t, cmd)
	require.NoError(t, tty.Close())
	output, _ := io.ReadAll(screen) // on Linux, the end is an error
	return strings.ReplaceAll(string(output), "\r\n", "\n")
}

func TestColorOnlyOnATerminal(t *testing.T) {
	url := testbed.DeadURL(t)
	assert.Contains(t, runOnTerminal(t, []string{"TERM=xterm"}, "list", url), "\x1b[32mlisted\x1b[0m")
	assert.NotContains(t, runOnTerminal(t, []string{"TERM=xterm", "NO_COLOR=1"}, "list", url), "\x1b[0m")
	assertTerminalSafe(t, runOnTerminal(t, []string{"TERM=dumb"}, "list", url))
	assertTerminalSafe(t, runEnv(t, []string{"TERM=xterm"}, "list", url).stdout)
}

func TestProgressOnlyOnATerminal(t *testing.T) {
	args := []string{"list", "--timeout=1s", "consul://" + testbed.StartSilent(t).HostPort() + "/nats"}
	env := []string{"TERM=xterm", "NO_COLOR=1"}
	assert.Regexp(t, "Waiting for the sources... .s\r\x1b\\[Knatscout: ", runOnTerminal(t, env, args...))
	assert.NotContains(t, runEnv(t, env, args...).stderr, "Waiting")
}

func TestTableLinesUpWithAndWithoutColors(t *testing.T) {
	rows := [][]cell{
		{{text: "nats://a"}, {}, {"é\t", green}, {text: "rack=7,tier=edge"}},
		{{text: "b"}, {}, {}, {}},
	}
	sequence := regexp.MustCompile("\x1b\\[[0-9]+m")
	for _, colored := range []bool{false, true} {
		var got strings.Builder
		require.NoError(t, writeTable(&got, style{colored: colored}, []string{"URL", "UNUSED", "ZONE", "LABELS"}, rows))
		assert.Equal(t, colored, sequence.MatchString(got.String()))
		assert.Equal(t, "URL       ZONE  LABELS\nnats://a  é\\t   rack=7,tier=edge\nb         -     -\n", sequence.ReplaceAllString(got.String(), ""))
	}
}

func TestJSONEscapesWithoutChangingValues(t *testing.T) {
	const want = "é<\x1b\x7f\u009b\u202e\U000e0041\n"
	var out strings.Builder
	require.NoError(t, writeJSON(&out, want, ""))
	assertTerminalSafe(t, out.String())
	var got string
	require.NoError(t, json.Unmarshal([]byte(out.String()), &got))
	assert.Equal(t, want, got)
}

func TestProgressIsSeenThoughItsTextKeepsChanging(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		start := time.Now()
		for _, what := range []string{"too brief", "3 left", "2 left"} {
			stop := showProgress(&screen, style{terminal: true, width: 80}, what, start)
			time.Sleep(200 * time.Millisecond)
			stop()
		}
		assert.Equal(t, "|3 left... 0s||2 left... 0s|", strings.ReplaceAll(screen.String(), "\r\x1b[K", "|"))
	})
}
