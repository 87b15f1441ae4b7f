package backoff_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/backoff"
)

func TestDelay(t *testing.T) {
	const s = time.Second
	for _, tc := range []struct {
		n                    int
		first, most, ceiling time.Duration
	}{
		{0, s, 10 * s, s},
		{1, s, 10 * s, s},
		{4, s, 10 * s, 8 * s},
		{5, s, 10 * s, 10 * s},
		{1, 10 * s, s, s},
		{math.MaxInt, s, math.MaxInt64, math.MaxInt64},
	} {
		seen := map[time.Duration]bool{}
		for range 100 {
			d := backoff.Delay(tc.n, tc.first, tc.most)
			require.LessOrEqual(t, d, tc.ceiling, "%+v", tc)
			require.GreaterOrEqual(t, d, tc.ceiling/2, "%+v", tc)
			seen[d] = true
		}
		assert.Greater(t, len(seen), 50, "too little jitter for %+v", tc)
	}
}

func TestWithinNothing(t *testing.T) {
	assert.Zero(t, backoff.Within(0))
	assert.Zero(t, backoff.Within(-1))
}

func TestSleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		assert.True(t, backoff.Sleep(ctx, 0))
		assert.True(t, backoff.Sleep(ctx, time.Second))
		assert.Equal(t, time.Second, time.Since(start))
		assert.False(t, backoff.Sleep(ctx, time.Hour))
		assert.Equal(t, time.Minute, time.Since(start))
		assert.False(t, backoff.Sleep(ctx, 0))
	})
}
