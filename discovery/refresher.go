package discovery

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// Refresher is the layer above the backends: it is asked when every candidate
// has failed and asking the backends again did not help. Users implement it.
//
// Its answer replaces its own last answer and is tried at once; after an error
// the last answer stands. One connection makes one call at a time, under a
// deadline.
type Refresher interface {
	Refresh(ctx context.Context, r RefreshRequest) ([]Server, error)
}

// RefreshRequest tells a [Refresher] what has been tried.
type RefreshRequest struct {
	// Round counts the failed rounds since the connection was last up, from 1.
	Round int
	// Failed holds the attempts of the last round. It is empty if there was
	// nothing to try.
	Failed []Failure
}

// Failure is one failed attempt.
type Failure struct {
	Server Server
	// Err is a *failover.AttemptError, which has the stage and the cause.
	Err error
}

// RefresherFunc adapts a function to [Refresher].
type RefresherFunc func(ctx context.Context, r RefreshRequest) ([]Server, error)

// Refresh calls f.
func (f RefresherFunc) Refresh(ctx context.Context, r RefreshRequest) ([]Server, error) {
	return f(ctx, r)
}

// RefreshFrom returns a Refresher that answers with b's first list. It suits a
// registry that should be left alone until it is needed.
func RefreshFrom(b Backend) Refresher {
	return RefresherFunc(func(ctx context.Context, _ RefreshRequest) ([]Server, error) {
		if b == nil {
			return nil, fmt.Errorf("%w: RefreshFrom needs a backend", ErrMisconfigured)
		}
		// The list that a shared backend has at hand may be the one that failed.
		ctx, cancel := context.WithCancel(WithFresh(ctx, true))
		defer cancel()

		var (
			once  sync.Once
			first []Server
		)
		err := b.Watch(ctx, func(list []Server) {
			once.Do(func() { first = cloneList(list) })
			cancel()
		})
		once.Do(func() {}) // shuts out an update that comes after Watch returned
		switch {
		case first != nil:
			return first, nil
		case err != nil:
			return nil, err
		}
		return nil, errors.New("the backend ended without a list")
	})
}
