// Package reask marks a Watch that was restarted to get a fresh answer, so
// that a shared backend can tell it from a newcomer who is content with the
// list at hand.
package reask

import (
	"context"
	"time"
)

// Interval is the least time between two such restarts of one backend.
const Interval = time.Second

type key struct{}

// Mark returns a context for which [Marked] reports again.
func Mark(ctx context.Context, again bool) context.Context {
	return context.WithValue(ctx, key{}, again)
}

// Marked reports whether the Watch that was given ctx wants a fresh answer.
func Marked(ctx context.Context) bool {
	again, _ := ctx.Value(key{}).(bool)
	return again
}
