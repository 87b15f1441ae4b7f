// Package file is the backend for servers that are listed in a file, either
// one to a line:
//
//	# production
//	nats://10.0.0.1:4222
//	tls://10.0.0.2:4222  # the new rack
//
// or as a JSON array of records:
//
//	[{"url": "nats://10.0.0.1:4222", "zone": "a"}, "10.0.0.2:4222"]
//
// [discovery.ParseRecords] reads the file. A bad record is skipped and
// reported, and the rest stand. A file that is missing, blank, not valid JSON
// or made of bad records alone is an error, so the last list stands. To list no
// servers, write [] or a # comment.
package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/text"
)

// Option adjusts the backend that [New] returns.
type Option func(*backend)

// RereadEvery sets how often the file is read although the system has announced
// no change, as on a network file system. 0 means 5 seconds.
func RereadEvery(d time.Duration) Option { return func(b *backend) { b.every = d } }

// Settle sets how long a list of lines, or a broken file, must stay unchanged
// before it is believed, since its writer may not have finished. A valid JSON
// array is known to be whole and does not wait. 0 means half a second.
func Settle(d time.Duration) Option { return func(b *backend) { b.settle = d } }

// New returns a backend that lists the servers in the file at path, in the
// file's order. It follows edits, renames over the file, swaps of symbolic
// links on the way to it, and its deletion and return.
//
// Each connection watches by itself; wrap the backend in [discovery.Share] to
// have one watch serve many.
func New(path string, opts ...Option) discovery.Backend {
	b := &backend{path: path, notifier: newNotifier}
	for _, opt := range opts {
		if opt != nil {
			opt(b)
		}
	}
	b.every = cmp.Or(b.every, 5*time.Second)
	b.settle = cmp.Or(b.settle, 500*time.Millisecond)
	return b
}

type backend struct {
	path     string
	every    time.Duration
	settle   time.Duration
	notifier func(path string) *notifier
}

func (b *backend) String() string { return "file " + text.Escape(b.path) }

func (b *backend) Watch(ctx context.Context, update func([]discovery.Server)) error {
	if err := b.check(); err != nil {
		return fmt.Errorf("%w: %w", discovery.ErrMisconfigured, err)
	}
	err := b.follow(ctx, update)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%s: %w", text.Escape(b.path), err)
}

func (b *backend) check() error {
	switch {
	case b.path == "":
		return errors.New("the path of the server file is empty")
	case b.every < 0:
		return errors.New("file.RereadEvery is negative")
	case b.settle < 0:
		return errors.New("file.Settle is negative")
	}
	return nil
}
