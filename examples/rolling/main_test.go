package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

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
	_, err := fmt.Sscanf(lines[len(lines)-1], "%d of %d requests answered, %d reconnects", &answered, &sent, &reconnects)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, answered, 4*repliesPerStep)
	assert.GreaterOrEqual(t, sent, answered)
	assert.GreaterOrEqual(t, reconnects, 2)
}

func TestStepFailsIfClientDoesNotRecover(t *testing.T) {
	expectNoTempFiles(t)
	site, err := startSite(t.Context())
	require.NoError(t, err)
	defer site.close()
	nc, err := connect(t.Context(), site.etcd.client, nil)
	require.NoError(t, err)
	nc.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	err = (&story{site: site, nc: nc}).die(ctx)
	require.ErrorContains(t, err, "waiting for the client to move to another node")
}

func TestInterruptCleansUp(t *testing.T) {
	expectNoTempFiles(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, run(ctx, t.Output()), context.Canceled)
}
