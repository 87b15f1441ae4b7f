package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestLeafMovesToTheStandby(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out), &out)
	assert.Regexp(t, `^primary answers at ws://127.0.0.1:\d+ over ws\+compression\nstopping primary\n`+
		`standby answers at nats://127.0.0.1:\d+ over tcp\nstopping standby\n$`, out.String())
}

func TestInterruptCleansUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, run(ctx, t.Output()), context.Canceled)
}
