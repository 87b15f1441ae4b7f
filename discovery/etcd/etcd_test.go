package etcd_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"
	"go.etcd.io/etcd/client/v3/naming/endpoints"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(settling{m}) }

// settling gives goroutines longer to end than goleak does. Embedded members can
// leave a connection between them open until its read timeout of five seconds.
type settling struct{ *testing.M }

func (s settling) Run() int {
	code := s.M.Run()
	for deadline := time.Now().Add(testbed.Patience); goleak.Find() != nil && time.Now().Before(deadline); {
		runtime.Gosched() // Find itself retries for a while
	}
	return code
}

// watchOnly leaves a test's changes to be found by the watch.
var watchOnly = etcd.RereadEvery(time.Hour)

type list struct {
	urls     []string
	warnings []error
}

type watch struct {
	lists  chan list
	ended  chan error
	cancel context.CancelFunc
}

func startWatch(tb testing.TB, b discovery.Backend) *watch {
	ctx, cancel := context.WithCancel(tb.Context())
	w := &watch{make(chan list, 4096), make(chan error, 1), cancel}
	var (
		wg   sync.WaitGroup
		next list
	)
	ctx = discovery.WithWarnings(ctx, func(err error) { next.warnings = append(next.warnings, err) })
	wg.Go(func() {
		w.ended <- b.Watch(ctx, func(servers []discovery.Server) {
			for _, s := range servers {
				next.urls = append(next.urls, s.URL)
			}
			w.lists <- next
			next = list{}
		})
	})
	tb.Cleanup(wg.Wait)
	return w
}

// until returns how many lists came up to and including the one with urls.
func (w *watch) until(tb testing.TB, urls ...string) int {
	tb.Helper()
	for n := 1; ; n++ {
		if slices.Equal(testbed.Receive(tb, w.lists).urls, urls) {
			return n
		}
	}
}

func newClient(t *testing.T, endpoint string) *clientv3.Client {
	return etcdbed.Connect(t, clientv3.Config{Endpoints: []string{endpoint}})
}

// onEachEtcd runs a test on the embedded etcd and on the installed program.
func onEachEtcd(t *testing.T, test func(*testing.T, etcdbed.Option)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(t, etcdbed.Program(""))
	})
	t.Run("installed", func(t *testing.T) {
		t.Parallel()
		test(t, etcdbed.Program(program.Find(t, "etcd")))
	})
}

// fill stores n records under /nats and returns their URLs in key order.
func fill(t testing.TB, client *clientv3.Client, n int) []string {
	urls, ops := make([]string, n), make([]clientv3.Op, n)
	for i := range n {
		urls[i] = fmt.Sprintf("nats://n%d:4222", i)
		ops[i] = clientv3.OpPut(fmt.Sprintf("/nats/%06d", i), urls[i])
	}
	for batch := range slices.Chunk(ops, 128) {
		_, err := client.Txn(t.Context()).Then(batch...).Commit()
		require.NoError(t, err)
	}
	return urls
}

// spyKV lets a test see and change what reads return.
type spyKV struct {
	clientv3.KV
	after func(*clientv3.GetResponse)
}

func (kv spyKV) Get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	resp, err := kv.KV.Get(ctx, key, opts...)
	if err == nil {
		kv.after(resp)
	}
	return resp, err
}

func spyOn(t *testing.T, e *etcdbed.Etcd, after func(*clientv3.GetResponse)) *clientv3.Client {
	client := newClient(t, e.Endpoint())
	client.KV = spyKV{client.KV, after}
	return client
}

func TestFollowsChanges(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	w := startWatch(t, etcd.New(e.Client(), "/nats", watchOnly))
	assert.Empty(t, testbed.Receive(t, w.lists).urls)

	e.Put("/nats/b", "b:4222")
	w.until(t, "nats://b:4222")
	e.Put("/nats/a", `{"url": "tls://a"}`)
	w.until(t, "tls://a:4222", "nats://b:4222")
	e.Put("/nats/b", "b:5222")
	w.until(t, "tls://a:4222", "nats://b:5222")
	e.Delete("/nats/a")
	w.until(t, "nats://b:5222")
	e.Delete("/nats/b")
	w.until(t)

	w.cancel()
	assert.Equal(t, context.Canceled, testbed.Receive(t, w.ended))
}

func TestPrefixIsADirectory(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	e.Put("/nats", "self")
	e.Put("/nats-staging/a", "staging")
	e.Put("/nats0", "next")
	e.Put("/nats/a", "a")
	e.Put("/nats/eu/b", "b")
	for _, prefix := range []string{"/nats", "/nats/"} {
		b := etcd.New(e.Client(), prefix)
		assert.Equal(t, "etcd "+prefix, fmt.Sprint(b))
		assert.Equal(t, []string{"nats://a:4222", "nats://b:4222"}, testbed.Receive(t, startWatch(t, b).lists).urls)
	}
}

func TestBadRecordsAreReportedWithEachList(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	e.Put("/nats/a", "a")
	e.Put("/nats/big", strings.Repeat("x", discovery.MaxRecordSize+1))
	e.Put("/nats/login\x1b", "nats://user:hunter2@b")
	w := startWatch(t, etcd.New(e.Client(), "/nats", watchOnly))

	got := testbed.Receive(t, w.lists)
	assert.Equal(t, []string{"nats://a:4222"}, got.urls)
	require.Len(t, got.warnings, 2)
	var bad *discovery.RecordError
	require.ErrorAs(t, got.warnings[0], &bad)
	assert.Equal(t, "/nats/big", bad.Place)
	require.EqualError(t, got.warnings[1], `skipped /nats/login\x1b: record for b:4222 holds credentials: name a profile instead`)

	e.Delete("/nats/big")
	assert.Len(t, testbed.Receive(t, w.lists).warnings, 1)
}

func TestChangesDuringAReadAreCoalesced(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	resume := make(chan struct{})
	reading := make(chan struct{}, 200)
	client := spyOn(t, e, func(*clientv3.GetResponse) {
		reading <- struct{}{}
		select {
		case <-resume:
		case <-t.Context().Done():
		}
	})
	w := startWatch(t, etcd.New(client, "/nats", watchOnly))
	testbed.Receive(t, reading)
	for port := 1; port <= 100; port++ {
		e.Put("/nats/a", fmt.Sprint("a:", port))
	}
	close(resume)
	assert.Equal(t, 2, w.until(t, "nats://a:100"))
	e.Put("/nats/a", "a:101")
	assert.Equal(t, 1, w.until(t, "nats://a:101"))
}

func TestLongListIsReadAtOneRevision(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	urls := fill(t, e.Client(), 10_000)
	var once sync.Once
	client := spyOn(t, e, func(*clientv3.GetResponse) {
		once.Do(func() {
			_, err := e.Client().Delete(t.Context(), "/nats/009999")
			assert.NoError(t, err)
		})
	})
	w := startWatch(t, etcd.New(client, "/nats", watchOnly, etcd.RequestTimeout(testbed.Patience)))
	assert.Equal(t, urls, testbed.Receive(t, w.lists).urls)
	assert.Equal(t, urls[:9999], testbed.Receive(t, w.lists).urls)
}

func TestListOverTheLimitIsRefusedUnread(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	fill(t, e.Client(), etcd.PageSize+2)
	fetched := 0
	client := spyOn(t, e, func(resp *clientv3.GetResponse) { fetched += len(resp.Kvs) })
	w := startWatch(t, etcd.New(client, "/nats", etcd.MaxKeys(etcd.PageSize+1), etcd.RequestTimeout(testbed.Patience)))
	require.ErrorContains(t, testbed.Receive(t, w.ended), "/nats/ holds 2002 keys, over the limit of 2001")
	assert.Empty(t, w.lists)
	assert.Equal(t, etcd.PageSize, fetched)
}

func TestWatchResumesAfterACut(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	proxy := testbed.StartProxy(t, e.Endpoint())
	w := startWatch(t, etcd.New(newClient(t, proxy.HostPort()), "/nats", watchOnly))
	w.until(t)
	e.Put("/nats/a", "a")
	w.until(t, "nats://a:4222")

	proxy.Cut()
	e.Put("/nats/a", "b")
	w.until(t, "nats://b:4222")
}

func TestCancelWhileEtcdIsDown(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	w := startWatch(t, etcd.New(e.Client(), "/nats", watchOnly))
	w.until(t)
	e.Stop()
	w.cancel()
	require.Error(t, testbed.Receive(t, w.ended))
}

func TestClosedClientEndsTheWatch(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	client := newClient(t, e.Endpoint())
	w := startWatch(t, etcd.New(client, "/nats", watchOnly))
	w.until(t)
	require.NoError(t, client.Close())
	assert.ErrorContains(t, testbed.Receive(t, w.ended), e.Endpoint())
}

func TestNamespacedClient(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	client := newClient(t, e.Endpoint())
	client.KV = namespace.NewKV(client.KV, "/tenant")
	client.Watcher = namespace.NewWatcher(client.Watcher, "/tenant")
	w := startWatch(t, etcd.New(client, "/nats", watchOnly))
	w.until(t)
	e.Put("/tenant/nats/a", "a")
	w.until(t, "nats://a:4222")
}

func TestErrorNamesTheEndpointWithoutCredentials(t *testing.T) {
	t.Parallel()
	hostPort := strings.TrimPrefix(testbed.DeadURL(t), "nats://")
	b := etcd.New(newClient(t, "http://root:hunter2@"+hostPort), "/nats", etcd.RequestTimeout(50*time.Millisecond))
	err := testbed.Receive(t, startWatch(t, b).ended)
	require.ErrorContains(t, err, "etcd at http://xxxxx@"+hostPort+": read /nats/")
	assert.NotContains(t, err.Error(), "hunter2")
	assert.NotErrorIs(t, err, discovery.ErrMisconfigured)
}

func TestMisconfigured(t *testing.T) {
	t.Parallel()
	client := newClient(t, strings.TrimPrefix(testbed.DeadURL(t), "nats://"))
	for want, b := range map[string]discovery.Backend{
		"client is nil":              etcd.New(nil, "/nats"),
		"prefix is empty":            etcd.New(client, ""),
		"RequestTimeout is negative": etcd.New(client, "/nats", etcd.RequestTimeout(-1)),
		"RereadEvery is negative":    etcd.New(client, "/nats", etcd.RereadEvery(-1)),
	} {
		err := testbed.Receive(t, startWatch(t, b).ended)
		require.ErrorIs(t, err, discovery.ErrMisconfigured)
		assert.ErrorContains(t, err, want)
	}
}

func TestContract(t *testing.T) {
	// Not parallel, so that no other test's goroutines look like a leak.
	run := func(t *testing.T, e *etcdbed.Etcd) {
		discoverytest.Contract(t, discoverytest.Subject{
			Backend: etcd.New(e.Client(), "/nats", watchOnly),
			Set: func(servers []discovery.Server) {
				key := func(i int) string { return fmt.Sprintf("/nats/%06d", i) }
				ops := []clientv3.Op{clientv3.OpDelete(key(len(servers)), clientv3.WithRange("/nats0"))}
				for i, s := range servers {
					record, err := discovery.MarshalRecord(s)
					assert.NoError(t, err) //nolint:testifylint // called from a subtest's goroutine
					ops = append(ops, clientv3.OpPut(key(i), string(record)))
				}
				_, err := e.Client().Txn(t.Context()).Then(ops...).Commit()
				assert.NoError(t, err)
			},
		})
	}
	t.Run("embedded", func(t *testing.T) { run(t, etcdbed.Start(t)) })
	t.Run("installed", func(t *testing.T) { run(t, etcdbed.Start(t, etcdbed.Program(program.Find(t, "etcd")))) })
}

func TestReadsWhatEtcdsEndpointManagerWrites(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	manager, err := endpoints.NewManager(e.Client(), "nats")
	require.NoError(t, err)
	w := startWatch(t, etcd.New(e.Client(), "nats", watchOnly))
	require.NoError(t, manager.AddEndpoint(t.Context(), "nats/a", endpoints.Endpoint{Addr: "a:1", Metadata: []int{7}}))
	w.until(t, "nats://a:1")
	require.NoError(t, manager.DeleteEndpoint(t.Context(), "nats/a"))
	w.until(t)
}

func TestBurstCostsBoundedReads(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	var reads atomic.Int64
	start := time.Now()
	w := startWatch(t, etcd.New(spyOn(t, e, func(*clientv3.GetResponse) { reads.Add(1) }), "/nats", watchOnly))
	w.until(t)
	for port := 1; port <= 1000; port++ {
		e.Put("/nats/a", fmt.Sprint("a:", port))
	}
	w.until(t, "nats://a:1000")
	// The first read, and then about one a second.
	assert.LessOrEqual(t, reads.Load(), 1+int64(time.Since(start)/(900*time.Millisecond)))
}
