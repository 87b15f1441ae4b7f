package etcd

import (
	"cmp"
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

const (
	// The first reportBurst changes are each reported at once. After that, reports
	// are reportSpacing apart, and each covers all changes since the last.
	reportBurst   = 16
	reportSpacing = 25 * time.Millisecond
	// verifyAfter is the longest time from a change to the read that confirms it.
	verifyAfter = time.Second
)

// follow reports the list until ctx ends or something fails.
//
// The watch's events are applied at once, but a read must confirm them. A watch
// stays silent while etcd is out of reach, and skips writes after a restore
// from backup. So a read follows soon after a change, and on a timer.
func (b *backend) follow(ctx context.Context, update func([]discovery.Server)) error {
	snap, err := b.read(ctx)
	if err != nil {
		return err
	}
	snap.report(ctx, update)

	// The watch has its own goroutine, since even starting it blocks while etcd is down.
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	changes, from := make(chan []*clientv3.Event), snap.revision+1
	wg.Go(func() {
		cancel(fmt.Errorf("watch %s: %w", text.Excerpt(b.dir()), b.watch(ctx, from, changes)))
	})

	var (
		limiter  = rate.NewLimiter(rate.Every(reportSpacing), reportBurst)
		report   <-chan time.Time // nil unless a report is due
		reread   = time.NewTimer(jittered(b.rereadEvery))
		verified = true
	)
	defer reread.Stop()
	for {
		select {
		case events := <-changes:
			before := snap.revision
			snap.apply(events)
			if snap.revision == before {
				continue
			}
			if verified {
				verified = false
				reread.Reset(jittered(min(verifyAfter, b.rereadEvery)))
			}
			if int64(len(snap.records)) > b.maxKeys {
				return b.tooManyKeys(int64(len(snap.records)))
			}
			if report == nil {
				report = time.After(limiter.Reserve().Delay())
			}
		case <-report:
			report = nil
			snap.report(ctx, update)
		case <-reread.C:
			snap, err = b.readAtLeast(ctx, snap.revision)
			if err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			snap.report(ctx, update)
			verified = true
			reread.Reset(jittered(b.rereadEvery))
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// jittered shortens d by up to a tenth, so that many clients do not read at once.
func jittered(d time.Duration) time.Duration { return d - backoff.Within(d/10) }

// readAtLeast reads a list that must not be older than revision.
func (b *backend) readAtLeast(ctx context.Context, revision int64) (snapshot, error) {
	snap, err := b.read(ctx)
	if err == nil && snap.revision < revision {
		err = fmt.Errorf("the revision went back from %d to %d, as after a restore from backup", revision, snap.revision)
	}
	return snap, err
}

// watch sends events to changes, and returns why it cannot go on.
func (b *backend) watch(ctx context.Context, from int64, changes chan<- []*clientv3.Event) error {
	// Once a token has expired, the client's own stream refuses every new
	// watch, and a new Watcher does not. But if the caller has wrapped the
	// client's Watcher, as etcd's nameslimiter package does, only that one sees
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
		select {
		case changes <- resp.Events:
		case <-ctx.Done():
		}
	}
	return errors.New("the stream was closed")
}
