package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// expectNoTempFiles fails the test if it leaves anything in the temp directory.
func expectNoTempFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, left)
	})
}

func TestClientOutlivesEveryServer(t *testing.T) {
	expectNoTempFiles(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out), &out)

	assert.Regexp(t, `(?s)etcd /nats/servers/ adds old1, old2, old3\n.*1\. .*gossip adds old4\n`+
		`.*2\. .*lost old\d\n.*connected to old\d `+
		`.*3\. .*etcd /nats/servers/ adds new1, new2, new3\n.*connected to new\d `, out.String())
	assert.NotRegexp(t, `etcd /nats/servers/ adds .*old4`, out.String())

	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	for _, line := range lines {
		assert.LessOrEqual(t, len(line), 80, line)
	}
	var answered, sent, reconnects int
	scan(t, out.String(), "so far %d of %d requests answered, %d reconnects", &answered, &sent, &reconnects)
	assert.GreaterOrEqual(t, answered, 1000, "250 at the start and after each step")
	assert.GreaterOrEqual(t, sent, answered)
	assert.GreaterOrEqual(t, reconnects, 2)

	_, restart, _ := strings.Cut(out.String(), "4. a rolling restart")
	assert.Regexp(t, `(?s)new1 enters lame duck.*new2 enters lame duck.*new3 enters lame duck`, restart)
	assert.Regexp(t, `connected to new[456] `, restart)
	ours, stock := row(t, restart, "natscout"), row(t, restart, "nats.go")
	for _, s := range []score{ours, stock} {
		assert.Greater(t, s.messages, s.lost)
		assert.Greater(t, s.requests, s.failed)
		assert.Zero(t, s.duplicated)
	}
	assert.Positive(t, stock.reconnects)
	assert.Equal(t, score{messages: ours.messages, requests: ours.requests}, ours, restart)
	assert.Equal(t, fmt.Sprintf("natscout: 0 lost, 0 dup, 0 failed; nats.go: %d lost, 0 dup, %d failed", stock.lost, stock.failed),
		lines[len(lines)-1])
}

// scan reads the numbers from the first place in text that starts like format.
func scan(t *testing.T, text, format string, numbers ...any) {
	t.Helper()
	start, _, _ := strings.Cut(format, "%")
	at := strings.Index(text, start)
	require.GreaterOrEqual(t, at, 0, "no %q in %s", start, text)
	_, err := fmt.Sscanf(text[at:], format, numbers...)
	require.NoError(t, err, text)
}

// score is a row of the closing table.
type score struct{ messages, lost, duplicated, requests, failed, reconnects int }

func row(t *testing.T, text, name string) (s score) {
	t.Helper()
	scan(t, text, "\n"+name+" %d %d %d %d %d %d", &s.messages, &s.lost, &s.duplicated, &s.requests, &s.failed, &s.reconnects)
	return s
}

func TestInterruptCleansUp(t *testing.T) {
	expectNoTempFiles(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, run(ctx, t.Output()), context.Canceled)
}
