package etcd_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

// BenchmarkChange measures from the start of a write to the event of a bare
// client watch, and to the backend's list.
func BenchmarkChange(b *testing.B) {
	measure := func(b *testing.B, e *etcdbed.Etcd, await func(url string)) {
		var took []time.Duration
		for i := 0; b.Loop(); i++ {
			time.Sleep(30 * time.Millisecond) // changes this far apart are no burst
			url, start := fmt.Sprintf("nats://changed%d:4222", i), time.Now()
			e.Put("/nats/000000", url)
			await(url)
			took = append(took, time.Since(start))
		}
		slices.Sort(took)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
	}
	b.Run("bare", func(b *testing.B) {
		e := etcdbed.Start(b)
		events := e.Client().Watch(b.Context(), "/nats/", clientv3.WithPrefix())
		measure(b, e, func(string) { testbed.Receive(b, events) })
	})
	for _, n := range []int{10, 100, 1000, 10_000} {
		b.Run(fmt.Sprint("records=", n), func(b *testing.B) {
			e := etcdbed.Start(b)
			urls := fill(b, e.Client(), n)
			w := startWatch(b, etcd.New(e.Client(), "/nats"))
			w.until(b, urls...)
			measure(b, e, func(url string) {
				urls[0] = url
				w.until(b, urls...)
			})
		})
	}
}

// BenchmarkBurst counts the reads that 1,000 changes in a row cost.
func BenchmarkBurst(b *testing.B) {
	e := etcdbed.Start(b)
	var reads atomic.Int64
	client := etcdbed.Connect(b, clientv3.Config{Endpoints: []string{e.Endpoint()}})
	client.KV = spyKV{client.KV, func(*clientv3.GetResponse) { reads.Add(1) }}
	w := startWatch(b, etcd.New(client, "/nats"))
	w.until(b)
	for b.Loop() {
		for port := 1; port <= 1000; port++ {
			e.Put("/nats/a", fmt.Sprint("a:", port))
		}
		w.until(b, "nats://a:1000")
	}
	b.ReportMetric(float64(reads.Load()-1)/float64(b.N), "reads/op")
}
