package bench

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

const prefix = "/nats/servers/"

// registry is a list of servers in etcd.
type registry struct {
	client *clientv3.Client
	size   int
	// reader is the contenders' client, and reads counts its queries and watches.
	reader *clientv3.Client
	reads  atomic.Int64
}

func startRegistry(t *testing.T) *registry {
	e := etcdbed.Start(t)
	r := &registry{client: e.Client()}
	count := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if strings.HasPrefix(method, "/etcdserverpb.KV/") {
			r.reads.Add(1)
		}
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	r.reader = etcdbed.Connect(t, clientv3.Config{
		Endpoints:   []string{e.Endpoint()},
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(count)},
	})
	r.reader.Watcher = countedWatcher{r.reader.Watcher, &r.reads}
	return r
}

type countedWatcher struct {
	clientv3.Watcher
	count *atomic.Int64
}

func (w countedWatcher) Watch(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	w.count.Add(1)
	return w.Watcher.Watch(ctx, key, opts...)
}

// list replaces the list in one transaction.
func (r *registry) list(t *testing.T, urls []string) {
	var ops []clientv3.Op
	for i := range max(r.size, len(urls)) {
		if key := fmt.Sprint(prefix, i); i < len(urls) {
			ops = append(ops, clientv3.OpPut(key, urls[i]))
		} else {
			ops = append(ops, clientv3.OpDelete(key))
		}
	}
	r.size = len(urls)
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	_, err := r.client.Txn(ctx).Then(ops...).Commit()
	require.NoError(t, err)
}

// target lists urls, and lets any number of c's connections follow the list
// through one watch.
func (r *registry) target(t *testing.T, c contender, urls []string) target {
	r.list(t, urls)
	to := at(urls...)
	switch c.kind {
	case kindNatscout:
		to.backend = discovery.Share(etcd.New(r.reader, prefix))
	case kindTuned:
		to.feed = r.startFeed(t)
	}
	return to
}

// feed keeps the pools of nats.go connections equal to the list.
type feed struct {
	mu    sync.Mutex
	conns []*nats.Conn
}

func (f *feed) add(nc *nats.Conn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.conns = append(f.conns, nc)
}

func (f *feed) set(t *testing.T, urls []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, nc := range f.conns {
		if err := nc.SetServerPool(urls); !nc.IsClosed() {
			assert.NoError(t, err)
		}
	}
}

// startFeed takes the quickest way, which is to apply the watch's events with
// no further read.
func (r *registry) startFeed(t *testing.T) *feed {
	reading, done := context.WithTimeout(t.Context(), testbed.Patience)
	defer done()
	first, err := r.reader.Get(reading, prefix, clientv3.WithPrefix())
	require.NoError(t, err)
	urls := map[string]string{}
	for _, kv := range first.Kvs {
		urls[string(kv.Key)] = string(kv.Value)
	}

	f := &feed{}
	changes := r.reader.Watch(t.Context(), prefix, clientv3.WithPrefix(), clientv3.WithRev(first.Header.Revision+1))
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
				f.set(t, slices.Collect(maps.Values(urls)))
			}
		}
	})
	t.Cleanup(wg.Wait)
	return f
}
