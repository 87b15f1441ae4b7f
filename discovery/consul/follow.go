package consul

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/time/rate"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/backoff"
)

// A few changes are each read at once. In a longer burst reads are spaced out,
// and each takes in all changes since the last.
const (
	readBurst   = 16
	readSpacing = 25 * time.Millisecond
	// idleSpacing is the least time between reads that bring no news. It matters
	// when something on the way, such as a cache, keeps queries from blocking.
	idleSpacing = time.Second
)

const aclAdvice = "the token needs service:read on the service and node:read on its nodes"

var (
	errMaybeHidden = errors.New("the service has no matching instance, or ACLs hide them: " + aclAdvice)
	errSomeHidden  = errors.New("ACLs hide some instances of the service: " + aclAdvice)
	errAllHidden   = errors.New("ACLs hide every instance of the service: " + aclAdvice)
)

// follow reports the list until ctx ends or something fails.
func (b *backend) follow(ctx context.Context, update func([]discovery.Server)) error {
	pace := rate.NewLimiter(rate.Every(readSpacing), readBurst)
	var index uint64 // 0 does not block
	for backoff.Sleep(ctx, pace.Reserve().Delay()) {
		entries, meta, err := b.read(ctx, index)
		if err != nil {
			return err
		}
		// Even at the same index: a change to ACLs does not move it.
		b.report(ctx, entries, meta, update)

		switch next := max(meta.LastIndex, 1); {
		case next > index:
			index = next
		case next < index: // as after a restore from backup
			index = 0
		default:
			backoff.Sleep(ctx, min(idleSpacing, b.reread)-meta.RequestTime)
		}
	}
	return ctx.Err()
}

// read fetches the instances, healthy or not, once they have changed since index.
func (b *backend) read(ctx context.Context, index uint64) (entries []*api.ServiceEntry, meta *api.QueryMeta, err error) {
	patience := b.timeout
	if index > 0 {
		patience += b.reread + b.reread/16 // Consul adds up to a sixteenth
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	err = call(ctx, func(ctx context.Context) error {
		query := b.query.WithContext(ctx)
		query.WaitIndex = index
		entries, meta, err = b.client.Health().ServiceMultipleTags(b.service, b.tags, false, query)
		if err != nil {
			return err
		}
		return b.vouch(entries, meta)
	})
	return entries, meta, err
}

// vouch says why an answer must not replace the last list, or returns nil.
func (b *backend) vouch(entries []*api.ServiceEntry, meta *api.QueryMeta) error {
	switch {
	case len(entries) > discovery.MaxServers:
		return fmt.Errorf("the service has %d instances, over the limit of %d", len(entries), discovery.MaxServers)
	case len(entries) == 0 && meta.ResultsFilteredByACLs:
		return errAllHidden
	case b.query.AllowStale && meta.LastContact > b.maxAge:
		return fmt.Errorf("the server last heard from its leader %v ago, over the limit of %v", meta.LastContact, b.maxAge)
	case b.query.AllowStale && len(entries) == 0 && !meta.KnownLeader:
		return errors.New("the server has no leader and knows no instance")
	}
	return nil
}

func (b *backend) report(ctx context.Context, entries []*api.ServiceEntry, meta *api.QueryMeta, update func([]discovery.Server)) {
	servers, skipped := list(entries, b.tagged)
	for _, err := range skipped {
		discovery.Warn(ctx, err)
	}
	switch {
	case meta.ResultsFilteredByACLs:
		discovery.Warn(ctx, errSomeHidden)
	case len(entries) == 0 && meta.DefaultACLPolicy != "allow":
		// An old Consul, and any Consul asked without a token, hides in silence.
		discovery.Warn(ctx, errMaybeHidden)
	case len(entries) > 0 && len(servers)+len(skipped) == 0:
		discovery.Warn(ctx, errors.New("every instance of the service is critical or in maintenance"))
	}
	update(servers)
}
