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
	targetsAge  = time.Minute // after which a target is looked up again
	targetsWait = time.Second // the longest that those look-ups delay a list
	targetsRace = 8           // look-ups at once
)

// targetCache holds the addresses that the SRV targets had when DNS last worked.
type targetCache struct {
	known atomic.Pointer[map[string]target] // never changed once stored
}

type target struct {
	addrs []netip.Addr
	asked time.Time
}

// lookup returns what is known of names, after asking about those that are due.
func (c *targetCache) lookup(ctx context.Context, r *net.Resolver, names []string) map[string]target {
	ctx, cancel := context.WithTimeout(ctx, targetsWait)
	defer cancel()
	next := make(map[string]target, len(names))
	var old map[string]target
	if known := c.known.Load(); known != nil {
		old = *known
	}
	due := make(chan string, len(names))
	for _, name := range names {
		if _, seen := next[name]; !seen && time.Since(old[name].asked) > targetsAge {
			due <- name
		}
		next[name] = old[name]
	}
	close(due)

	var (
		mu sync.Mutex
		wg sync.WaitGroup
	)
	for range min(targetsRace, len(due)) {
		wg.Go(func() {
			for name := range due {
				if addrs, err := r.LookupNetIP(ctx, "ip", name); err == nil || notFound(err) {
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
