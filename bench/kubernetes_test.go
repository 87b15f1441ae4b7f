package bench

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/kubernetes"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/kubebed"
)

// sliceSize is the most endpoints that Kubernetes puts in a slice by default.
const sliceSize = 100

// putSlice writes the nth slice of a Service. Its addresses are never dialled.
func putSlice(ns *kubebed.Namespace, service string, n, port int) {
	endpoints := make([]kubebed.Endpoint, sliceSize)
	for i := range endpoints {
		endpoints[i] = kubebed.Endpoint{
			Address: fmt.Sprintf("2001:db8::%d:%d", n+1, i+1), Pod: fmt.Sprint("nats-", n*sliceSize+i),
			Zone: fmt.Sprint("zone-", i%3), Node: fmt.Sprint("node-", i),
		}
	}
	ns.PutSlice(service, fmt.Sprint(service, "-", n), map[string]int{"nats": port}, endpoints...)
}

// awaitSlice waits until the nth slice is among the candidates with this port.
func awaitSlice(b *testing.B, c *catalog.Catalog, n, port int) {
	awaitKey(b, c, fmt.Sprintf("[2001:db8::%d:%d]:%d", n+1, sliceSize, port))
}

func kubernetesBackend(c *kubebed.Cluster, ns *kubebed.Namespace, service string) discovery.Backend {
	return kubernetes.New(ns.Name, service, kubernetes.APIServer(c.Addr(), c.Client()))
}

// BenchmarkKubernetesChange times a write to a slice of 100 endpoints until it is
// among the candidates and, in turns, until a bare watch has read its line. The
// bare watch decodes nothing.
func BenchmarkKubernetesChange(b *testing.B) {
	cluster := kubebed.Start(b)
	ns := cluster.Namespace(b, "")
	putSlice(ns, "ours", 0, 1)
	putSlice(ns, "bare", 0, 1)
	c := follow(b.Context(), kubernetesBackend(cluster, ns, "ours"))
	awaitSlice(b, c, 0, 1)

	req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, "https://"+cluster.Addr()+
		ns.Path("discovery.k8s.io/v1", "endpointslices?watch=true&resourceVersion=0&labelSelector=kubernetes.io/service-name=bare"), nil)
	require.NoError(b, err)
	resp, err := cluster.Client().Do(req)
	require.NoError(b, err)
	var wg sync.WaitGroup
	b.Cleanup(wg.Wait)
	seen := make(chan struct{}, 16)
	wg.Go(func() {
		defer resp.Body.Close()
		for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
			seen <- struct{}{}
		}
	})
	testbed.Receive(b, seen)

	var ours, bare []time.Duration
	timed := func(service string, port int, wait func()) time.Duration {
		time.Sleep(50 * time.Millisecond) // These are single changes, not a burst.
		require.Empty(b, seen)
		start := time.Now()
		putSlice(ns, service, 0, port)
		wait()
		return time.Since(start)
	}
	for port := 2; b.Loop(); port++ {
		ours = append(ours, timed("ours", port, func() { awaitSlice(b, c, 0, port) }))
		bare = append(bare, timed("bare", port, func() { testbed.Receive(b, seen) }))
	}
	b.ReportMetric(millis(median(ours)), "natscout-ms")
	b.ReportMetric(millis(median(bare)), "bare-ms")
	b.ReportMetric(float64(median(ours))/float64(median(bare)), "ratio")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkKubernetesSize times the first list, from the start of the watch to
// the candidates, and weighs what the running watch and the candidates keep.
func BenchmarkKubernetesSize(b *testing.B) {
	cluster := kubebed.Start(b)
	for _, size := range []int{100, 300, 1000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			ns := cluster.Namespace(b, "")
			for n := range size / sliceSize {
				putSlice(ns, "nats", n, 4222)
			}
			backend := kubernetesBackend(cluster, ns, "nats")
			var (
				times []time.Duration
				kept  int64
			)
			for b.Loop() {
				ctx, cancel := context.WithCancel(b.Context())
				ended := make(chan struct{})
				start := time.Now()
				c := follow(ctx, discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
					err := backend.Watch(ctx, update)
					if ctx.Err() != nil {
						close(ended)
					}
					return err
				}))
				awaitSlice(b, c, size/sliceSize-1, 4222)
				times = append(times, time.Since(start))
				with := heapInUse()
				runtime.KeepAlive(c)
				cancel()
				testbed.Receive(b, ended)
				kept += with - heapInUse()
			}
			b.ReportMetric(millis(median(times)), "ms")
			b.ReportMetric(float64(median(times).Nanoseconds())/float64(size), "ns/endpoint")
			b.ReportMetric(float64(kept)/float64(size*b.N), "B/endpoint")
			b.ReportMetric(0, "ns/op")
		})
	}
}
