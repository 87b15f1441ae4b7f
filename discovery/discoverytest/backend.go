// Package discoverytest helps to test with backends, and to test them: a
// [Backend] that a test drives by hand, and the [Contract] that every backend
// must pass.
package discoverytest

import (
	"context"
	"sync"

	"github.com/natscout/natscout/discovery"
)

// Backend lists what a test tells it to. The zero value is ready, and gives no
// answer before the first Set or Fail. It is safe for concurrent use.
type Backend struct {
	mu      sync.Mutex
	servers []discovery.Server // nil before the first Set
	err     error
	changed chan struct{}

	watching, calls int
}

// Set replaces the list, and ends a failure.
func (b *Backend) Set(servers ...discovery.Server) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.servers, b.err = clone(servers), nil
	b.wake()
}

// SetURLs is [Backend.Set] for servers that have only a URL.
func (b *Backend) SetURLs(urls ...string) {
	servers := make([]discovery.Server, len(urls))
	for i, url := range urls {
		servers[i].URL = url
	}
	b.Set(servers...)
}

// Fail makes every Watch return err, until the next Set.
func (b *Backend) Fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = err
	b.wake()
}

// Watches returns how many calls of Watch are running, and how many there have
// been in all.
func (b *Backend) Watches() (running, total int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.watching, b.calls
}

// Watch implements [discovery.Backend].
func (b *Backend) Watch(ctx context.Context, update func([]discovery.Server)) error {
	b.mu.Lock()
	b.watching, b.calls = b.watching+1, b.calls+1
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.watching--
	}()

	for {
		b.mu.Lock()
		if b.changed == nil {
			b.changed = make(chan struct{})
		}
		servers, err, changed := b.servers, b.err, b.changed
		b.mu.Unlock()
		if err != nil {
			return err
		}
		if servers != nil {
			update(clone(servers))
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b *Backend) wake() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

func clone(servers []discovery.Server) []discovery.Server {
	out := make([]discovery.Server, len(servers))
	for i, s := range servers {
		out[i] = s.Clone()
	}
	return out
}
