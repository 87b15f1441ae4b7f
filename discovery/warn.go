package discovery

import (
	"context"
	"fmt"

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

// SkippedError is what [ParseRecords] returns beside the servers of a list from
// which it left records out.
type SkippedError struct {
	// Records are in the order of the list. Each Place is a line, as "line 3".
	Records []*RecordError
}

func (e *SkippedError) Error() string {
	switch len(e.Records) {
	case 0:
		return "skipped no record"
	case 1:
		return e.Records[0].Error()
	}
	return fmt.Sprintf("%s (and %d more)", e.Records[0], len(e.Records)-1)
}

// Unwrap returns the Records.
func (e *SkippedError) Unwrap() []error {
	errs := make([]error, len(e.Records))
	for i, record := range e.Records {
		errs[i] = record
	}
	return errs
}
