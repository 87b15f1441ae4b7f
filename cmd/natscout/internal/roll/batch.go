package roll

import (
	"context"
	"sync"
	"time"

	"github.com/natscout/natscout/internal/backoff"
)

// batchTime is how long requests go out before the cluster is looked at again.
const batchTime = time.Second

// awaitTurn waits until the rate allows one more request, and reports whether ctx is still live.
func (o *Operator) awaitTurn(ctx context.Context) bool {
	return backoff.Sleep(ctx, o.Rate.Reserve().Delay()) && ctx.Err() == nil
}

// firstBatch returns as many of items as the operator's rate allows in batchTime.
func firstBatch[T any](o *Operator, items []T) []T {
	size := max(1, int(float64(o.Rate.Limit())*batchTime.Seconds()))
	return items[:min(size, len(items))]
}

// askAtRate calls ask for each of items, at the operator's rate. No call waits for the one before
// it, since a server can be slow to answer: 2.10 takes 250 ms to step down. It returns the items
// for which ask has succeeded, and one of the errors about the others.
func askAtRate[T any](ctx context.Context, o *Operator, items []T, ask func(T) error) (done []T, failure error) {
	var mu sync.Mutex // It guards the results.
	var asking sync.WaitGroup
	for _, item := range items {
		live := o.awaitTurn(ctx)
		if !live {
			break
		}
		asking.Go(func() {
			err := ask(item)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				done = append(done, item)
			} else {
				failure = err
			}
		})
	}
	asking.Wait()
	return done, failure
}
