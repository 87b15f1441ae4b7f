package dns

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	targetMaxAge      = time.Minute // after this a target is looked up again
	targetTimeout     = time.Second // the longest that those look-ups delay a list
	targetConcurrency = 8           // look-ups at once
)

// targetCache holds the addresses that the SRV targets had when DNS last worked.
type targetCache struct {
	known atomic.Pointer[map[string]target] // never changed once stored
}

type target struct {
	addrs    []netip.Addr
	lookedUp time.Time
}

// lookup returns the addresses of names. It looks up those that are new or older
// than targetMaxAge, and keeps the old addresses if that fails.
func (c *targetCache) lookup(ctx context.Context, r *net.Resolver, names []string) map[string]target {
	ctx, cancel := context.WithTimeout(ctx, targetTimeout)
	defer cancel()
	next := make(map[string]target, len(names))
	var old map[string]target
	if known := c.known.Load(); known != nil {
		old = *known
	}
	due := make(chan string, len(names))
	for _, name := range names {
		if _, seen := next[name]; !seen && time.Since(old[name].lookedUp) > targetMaxAge {
			due <- name
		}
		next[name] = old[name]
	}
	close(due)

	var (
		mu sync.Mutex // guards next
		wg sync.WaitGroup
	)
	for range min(targetConcurrency, len(due)) {
		wg.Go(func() {
			for name := range due {
				addrs, err := r.LookupNetIP(ctx, "ip", name)
				if err == nil || notFound(err) {
					mu.Lock()
					next[name] = target{addrs, time.Now()}
					mu.Unlock()
				}
			}
		})
	}
	wg.Wait()
	c.known.Store(&next)
	return next
}
