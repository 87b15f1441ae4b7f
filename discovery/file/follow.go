package file

import (
	"bytes"
	"context"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/backoff"
)

// gather is the pause that turns a burst of notifications into one read.
const gather = 10 * time.Millisecond

// follow reports each settled version of the file, until one is broken.
func (b *backend) follow(ctx context.Context, update func([]discovery.Server)) error {
	n := b.notifier(b.path)
	defer n.close()

	var (
		seen     version
		list     listing // what seen holds, unless it is broken
		broken   error
		settled  time.Time // when seen may be believed
		reported []byte
	)
	for first := true; ctx.Err() == nil; first = false {
		n.aim() // before the read, so that no change falls between the two
		now := time.Now()
		if v := read(b.path); first || !v.equal(seen) {
			seen, settled = v, time.Now().Add(b.settle)
			if list, broken = v.parse(); list.whole {
				settled = time.Time{}
			} else if first && v.modified.Before(time.Now()) {
				settled = v.modified.Add(b.settle)
			}
		}

		pause := b.every
		switch {
		case now.Before(settled):
			pause = min(pause, time.Until(settled))
		case broken != nil:
			return broken
		case !bytes.Equal(seen.data, reported):
			reported = seen.data
			for _, s := range list.skipped {
				discovery.Warn(ctx, &discovery.RecordError{Place: s.Place + " of " + b.path, Err: s.Err})
			}
			update(list.servers)
		}

		select {
		case <-n.changed:
			backoff.Sleep(ctx, gather)
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
