// Package backoff spaces out retries.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Delay returns the pause after the nth failure in a row, counted from 1. Its
// ceiling doubles from first up to most, and it is drawn from the upper half
// below that ceiling, so that clients which failed together drift apart.
func Delay(n int, first, most time.Duration) time.Duration {
	d := min(first, most)
	for ; n > 1 && d < most; n-- {
		d += min(d, most-d)
	}
	return d - Within(d/2)
}

// Within returns a random duration from 0 up to d.
func Within(d time.Duration) time.Duration {
	if d <= 0 {
		return 0
	}
	return rand.N(d)
}

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil
	}
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return true
	case <-ctx.Done():
		return false
	}
}
