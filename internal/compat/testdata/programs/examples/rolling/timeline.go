package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"
)

// patience bounds each wait.
const patience = 10 * time.Second

// await polls until cond holds. what names the wait in its error.
func await(ctx context.Context, what string, cond func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !cond() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
		case <-time.After(time.Millisecond):
		}
	}
	return nil
}

// timeline prints lines with the time since its start. It is safe for
// concurrent use.
type timeline struct {
	start time.Time

	mu  sync.Mutex
	out io.Writer
}

func newTimeline(out io.Writer) *timeline {
	return &timeline{start: time.Now(), out: out}
}

// step prints a heading.
func (t *timeline) step(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(t.out, "%6.3fs  %s\n", time.Since(t.start).Seconds(), fmt.Sprintf(format, args...))
}

// note prints a line under the last heading.
func (t *timeline) note(format string, args ...any) {
	t.step("     "+format, args...)
}

// end prints the closing text, and silences events that come after it.
func (t *timeline) end(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(t.out, "\n%s\n", fmt.Sprintf(format, args...))
	t.out = io.Discard
}
