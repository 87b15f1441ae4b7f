package etcd

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/text"
)

// A few changes are each read at once. In a longer burst reads are spaced out,
// and each takes in all changes since the last.
const (
	readBurst   = 16
	readSpacing = 25 * time.Millisecond
)

// follow reports the list until ctx ends or something fails.
//
// Every list comes from a read, and the watch only says when to read. A watch
// cannot be trusted with more: it stays silent while etcd is out of reach, and
// skips writes after a restore from backup.
func (b *backend) follow(ctx context.Context, update func([]discovery.Server)) error {
	snap, err := b.read(ctx)
	if err != nil {
		return err
	}
	snap.report(ctx, update)
	revision := snap.revision

	// Even starting a watch blocks while etcd is down, hence the goroutine.
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	changed, from := make(chan int64, 1), revision+1
	wg.Go(func() {
		cancel(fmt.Errorf("watch %s: %w", text.Excerpt(b.dir()), b.watch(ctx, from, changed)))
	})

	pace := rate.NewLimiter(rate.Every(readSpacing), readBurst)
	for b.awaitChange(ctx, changed, revision) && backoff.Sleep(ctx, pace.Reserve().Delay()) {
		snap, err := b.read(ctx)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return err
		case snap.revision < revision:
			return fmt.Errorf("the revision went back from %d to %d, as after a restore from backup", revision, snap.revision)
		}
		snap.report(ctx, update)
		revision = snap.revision
	}
	return context.Cause(ctx)
}

// awaitChange waits for a change after revision, or until it is time to read
// anyway. It reports false if ctx ends first.
func (b *backend) awaitChange(ctx context.Context, changed <-chan int64, revision int64) bool {
	reread := time.NewTimer(b.reread - backoff.Within(b.reread/10))
	defer reread.Stop()
	for {
		select {
		case at := <-changed:
			if at > revision {
				return true
			}
		case <-reread.C:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

// watch keeps the revision of the latest change in changed, which has room for
// one, and returns why it cannot go on.
func (b *backend) watch(ctx context.Context, from int64, changed chan int64) error {
	// Once a token has expired, the client's own stream refuses every new
	// watch, and a new Watcher does not. But if the caller has wrapped the
	// client's Watcher, as etcd's namespace package does, only that one sees
	// the same keys as the client's reads.
	watcher := clientv3.NewWatcher(b.client)
	defer watcher.Close()
	if reflect.TypeOf(b.client.Watcher) != reflect.TypeOf(watcher) {
		watcher = b.client.Watcher
	}

	for resp := range watcher.Watch(clientv3.WithRequireLeader(ctx), b.dir(), clientv3.WithPrefix(), clientv3.WithRev(from)) {
		if err := resp.Err(); err != nil {
			return err
		}
		if n := len(resp.Events); n > 0 {
			select {
			case <-changed:
			default:
			}
			changed <- resp.Events[n-1].Kv.ModRevision
		}
	}
	return errors.New("the stream was closed")
}
