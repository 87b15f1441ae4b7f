package bench

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

const prefix = "/nats/servers/"

// registry is a list of servers in etcd.
type registry struct {
	client *clientv3.Client
	size   int
}

func startRegistry(b *testing.B) *registry {
	return &registry{client: etcdbed.Start(b).Client()}
}

// list replaces the list in one transaction.
func (r *registry) list(b *testing.B, urls []string) {
	var ops []clientv3.Op
	for i := range max(r.size, len(urls)) {
		if key := fmt.Sprint(prefix, i); i < len(urls) {
			ops = append(ops, clientv3.OpPut(key, urls[i]))
		} else {
			ops = append(ops, clientv3.OpDelete(key))
		}
	}
	r.size = len(urls)
	ctx, cancel := context.WithTimeout(b.Context(), testbed.Patience)
	defer cancel()
	_, err := r.client.Txn(ctx).Then(ops...).Commit()
	require.NoError(b, err)
}

// feed keeps nc's pool equal to the list until stop is called. It takes the
// quickest way, which is to apply the watch's events with no further read.
func (r *registry) feed(b *testing.B, nc *nats.Conn) (stop func()) {
	reading, done := context.WithTimeout(b.Context(), testbed.Patience)
	defer done()
	first, err := r.client.Get(reading, prefix, clientv3.WithPrefix())
	require.NoError(b, err)
	urls := map[string]string{}
	for _, kv := range first.Kvs {
		urls[string(kv.Key)] = string(kv.Value)
	}

	ctx, cancel := context.WithCancel(b.Context())
	changes := r.client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(first.Header.Revision+1))
	var wg sync.WaitGroup
	wg.Go(func() {
		for change := range changes {
			for _, e := range change.Events {
				if e.Type == clientv3.EventTypePut {
					urls[string(e.Kv.Key)] = string(e.Kv.Value)
				} else {
					delete(urls, string(e.Kv.Key))
				}
			}
			if len(urls) > 0 { // nats.go closes for good on an empty pool
				assert.NoError(b, nc.SetServerPool(slices.Collect(maps.Values(urls))))
			}
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}
