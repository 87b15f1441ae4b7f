package discovery

import (
	"context"

	"github.com/natscout/natscout/internal/text"
)

// Warn reports a flaw in the list that a backend is about to pass to update,
// such as a [RecordError]. ctx is the one that Watch was given. Warnings hold
// for that one list, so a flaw that lasts is reported before each update.
func Warn(ctx context.Context, err error) {
	if warn, ok := ctx.Value(warnKey{}).(func(error)); ok && err != nil {
		warn(err)
	}
}

// WithWarnings returns a context that leads [Warn] to warn. It is for code
// that calls Watch itself; a connection does this for its backends.
func WithWarnings(ctx context.Context, warn func(error)) context.Context {
	return context.WithValue(ctx, warnKey{}, warn)
}

type warnKey struct{}

// RecordError says why a record was left out of a list.
type RecordError struct {
	// Place locates the record: a key, a service ID, a line.
	Place string
	Err   error
}

func (e *RecordError) Error() string {
	return "skipped " + text.Excerpt(e.Place) + ": " + text.Escape(e.Err.Error())
}

// Unwrap returns the cause.
func (e *RecordError) Unwrap() error { return e.Err }
