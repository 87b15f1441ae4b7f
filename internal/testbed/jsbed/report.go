package jsbed

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Report is what an [App] saw.
type Report struct {
	// Readers are "ordered Consume", "ordered Messages", "durable Consume",
	// "durable Messages", "durable Fetch", "KV watcher", "object read" and "service".
	Readers []Result
	// Writers are "Publish", "PublishAsync" and "Flush".
	Writers []Result
	// ConnErrors counts, by text, what the connection's error handler was given.
	ConnErrors map[string]int
}

// Result is what one reader or writer saw. The first six readers follow the
// feed; the other parts make calls.
type Result struct {
	Name string
	// Done counts the distinct messages received, or the calls that succeeded.
	Done int
	// Stall is the longest time for which the feed had stored something that the
	// reader lacked, and the reader received nothing new. For calls, it is the
	// longest time from the start of one until it, or a later one, succeeded.
	Stall time.Duration
	// Delay is the longest that a stored message took to arrive. It exceeds Stall
	// when later messages overtake one that waits to be delivered again.
	Delay time.Duration
	// Missed counts stored messages that never came, and Repeated further copies.
	Missed, Repeated int
	// Failed counts calls that failed for good, and futures that never resolved.
	Failed int
	// Errors counts, by text, the errors returned or given to an error handler.
	Errors map[string]int
}

func (r Result) String() string {
	return fmt.Sprintf("%-16s done %d, stall %v, delay %v, missed %d, repeated %d, failed %d, errors %v",
		r.Name, r.Done, r.Stall.Round(time.Millisecond), r.Delay.Round(time.Millisecond), r.Missed, r.Repeated, r.Failed, r.Errors)
}

// String gives a line for each part.
func (r Report) String() string {
	var text strings.Builder
	for _, result := range slices.Concat(r.Readers, r.Writers) {
		fmt.Fprintln(&text, result)
	}
	fmt.Fprintf(&text, "%-16s errors %v", "connection", r.ConnErrors)
	return text.String()
}

// RequireNoStall fails the test if a reader has missed a message or has stalled, or
// if Fetch has failed. Left alone, a reader notices a lost pull or consumer only by
// a missed heartbeat, and reports that. So the errors show a stall without a clock.
func (r Report) RequireNoStall(tb testing.TB) {
	tb.Helper()
	tb.Logf("\n%s", r)
	for _, reader := range r.Readers {
		require.Zero(tb, reader.Missed, reader.Name)
		for text := range reader.Errors {
			require.NotContains(tb, text, "heartbeat", reader.Name)
			require.NotEqual(tb, "durable Fetch", reader.Name, text)
		}
	}
}
