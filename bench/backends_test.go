package bench

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/discovery/file"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/natsconn"
)

// store is a real registry that holds lists by name.
type store struct {
	backend func(list string) discovery.Backend
	put     func(list string, record, port int)
	// bareWatch calls changed for each change, as directly as the client can.
	bareWatch func(ctx context.Context, list string, changed func())
}

func eachStore(b *testing.B, run func(*testing.B, store)) {
	b.Run("etcd", func(b *testing.B) {
		e := etcdbed.Start(b)
		run(b, store{
			backend: func(list string) discovery.Backend { return etcd.New(e.Client(), list) },
			put:     func(list string, record, port int) { e.Put(fmt.Sprint(list, "/", record), loopback(port)) },
			bareWatch: func(ctx context.Context, list string, changed func()) {
				for range e.Client().Watch(ctx, list+"/", clientv3.WithPrefix(), clientv3.WithCreatedNotify()) {
					changed()
				}
			},
		})
	})
	b.Run("consul", func(b *testing.B) {
		client := consulbed.Start(b).Client()
		run(b, store{
			backend: func(list string) discovery.Backend { return consul.New(client, list) },
			put: func(list string, record, port int) {
				require.NoError(b, client.Agent().ServiceRegister(&api.AgentServiceRegistration{
					Name: list, ID: fmt.Sprint(list, record), Address: "127.0.0.1", Port: port,
				}))
			},
			bareWatch: func(ctx context.Context, list string, changed func()) {
				for index := uint64(0); ; {
					_, meta, err := client.Health().Service(list, "", false, (&api.QueryOptions{WaitIndex: index}).WithContext(ctx))
					if err != nil {
						return
					}
					index = meta.LastIndex
					changed()
				}
			},
		})
	})
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

func follow(ctx context.Context, backend discovery.Backend) *catalog.Catalog {
	return catalog.New(ctx, catalog.Options{Backends: []discovery.Backend{backend}, Emit: func(failover.Event) {}})
}

// awaitCandidate waits until the server on port is among the candidates.
func awaitCandidate(b *testing.B, c *catalog.Catalog, port int) { awaitKey(b, c, loopback(port)) }

func awaitKey(b *testing.B, c *catalog.Catalog, key string) {
	for view := c.View(); ; view = c.View() {
		if _, ok := view.Find(key); ok {
			return
		}
		select {
		case <-view.Changed:
		case <-time.After(testbed.Patience):
			b.Fatal("the change did not arrive")
		}
	}
}

// counted counts a backend's watches and the lists that it has delivered.
type counted struct {
	discovery.Backend
	watches, lists atomic.Int64
}

func (c *counted) Watch(ctx context.Context, update func([]discovery.Server)) error {
	c.watches.Add(1)
	return c.Backend.Watch(ctx, func(servers []discovery.Server) {
		c.lists.Add(1)
		update(servers)
	})
}

// BenchmarkRegistryChange times a write to a list of 100 until
// it is among the candidates and,
// in turns, until a bare watch of the registry's own client has seen it.
func BenchmarkRegistryChange(b *testing.B) {
	eachStore(b, func(b *testing.B, s store) {
		for record := range 100 {
			s.put("ours", record, 1000+record)
			s.put("bare", record, 1000+record)
		}
		c := follow(b.Context(), s.backend("ours"))
		awaitCandidate(b, c, 1099)
		var wg sync.WaitGroup
		b.Cleanup(wg.Wait)
		seen := make(chan struct{}, 16)
		wg.Go(func() { s.bareWatch(b.Context(), "bare", func() { seen <- struct{}{} }) })
		for quiet := false; !quiet; { // Consul's agent is still syncing
			select {
			case <-seen:
			case <-time.After(time.Second):
				quiet = true
			}
		}

		var ours, bare []time.Duration
		timed := func(list string, port int, wait func()) time.Duration {
			time.Sleep(100 * time.Millisecond) // single changes, not a burst
			require.Empty(b, seen)
			start := time.Now()
			s.put(list, 0, port)
			wait()
			return time.Since(start)
		}
		for port := 2; b.Loop(); port++ {
			ours = append(ours, timed("ours", port, func() { awaitCandidate(b, c, port) }))
			bare = append(bare, timed("bare", port, func() { testbed.Receive(b, seen) }))
		}
		b.ReportMetric(millis(median(ours)), "natscout-ms")
		b.ReportMetric(millis(median(bare)), "bare-ms")
		b.ReportMetric(0, "ns/op")
	})
}

// BenchmarkRegistryBurst counts the lists that 1,000 changes in a row cost. No
// backend reads its registry more often than it delivers a list.
func BenchmarkRegistryBurst(b *testing.B) {
	eachStore(b, func(b *testing.B, s store) {
		backend := &counted{Backend: s.backend("burst")}
		c := follow(b.Context(), backend)
		for port := 0; b.Loop(); awaitCandidate(b, c, port) {
			for range 1000 {
				port++
				s.put("burst", port%10, port)
			}
		}
		b.ReportMetric(float64(backend.lists.Load())/float64(b.N), "lists")
	})
}

// BenchmarkRegistryShared counts the watches of 1,000 connections that share
// a backend.
func BenchmarkRegistryShared(b *testing.B) {
	eachStore(b, func(b *testing.B, s store) {
		server := testbed.StartServer(b)
		port := netip.MustParseAddrPort(server.HostPort()).Port()
		s.put("shared", 0, int(port))
		backend := &counted{Backend: s.backend("shared")}
		for b.Loop() {
			cfg, conns := natsconn.Config{Backends: []discovery.Backend{discovery.Share(backend)}}, make([]*natsconn.Conn, 1000)
			for i := range conns {
				var err error
				conns[i], err = natsconn.Connect(b.Context(), cfg)
				require.NoError(b, err)
			}
			for _, c := range conns {
				c.Close()
			}
		}
		b.ReportMetric(float64(backend.watches.Load())/float64(b.N), "watches")
	})
}

// BenchmarkRegistrySize times the first list, from the start of the watch to
// the candidates, and weighs what it keeps.
func BenchmarkRegistrySize(b *testing.B) {
	kinds := []struct {
		name string
		fill func(b *testing.B, size int) discovery.Backend
	}{
		{"etcd", func(b *testing.B, size int) discovery.Backend {
			e := etcdbed.Start(b)
			for port := range size {
				e.Put(fmt.Sprint("/list/", port), loopback(port+1))
			}
			return etcd.New(e.Client(), "/list")
		}},
		{"consul", func(b *testing.B, size int) discovery.Backend {
			client := consulbed.Start(b).Client()
			for port := range size { // through the catalog: an agent's own services sync in quadratic time
				_, err := client.Catalog().Register(&api.CatalogRegistration{
					Node: fmt.Sprint("n", port), Address: "127.0.0.1", Service: &api.AgentService{Service: "list", Port: port + 1},
				}, nil)
				require.NoError(b, err)
			}
			return consul.New(client, "list")
		}},
		{"file", func(b *testing.B, size int) discovery.Backend {
			var lines strings.Builder
			for port := range size {
				fmt.Fprintln(&lines, loopback(port+1))
			}
			path, old := filepath.Join(b.TempDir(), "list"), time.Now().Add(-time.Hour)
			require.NoError(b, os.WriteFile(path, []byte(lines.String()), 0o600))
			require.NoError(b, os.Chtimes(path, old, old))
			return file.New(path)
		}},
	}
	for _, kind := range kinds {
		for _, size := range []int{100, 1000, 10_000} {
			b.Run(fmt.Sprint(kind.name, "/", size), func(b *testing.B) {
				backend := kind.fill(b, size)
				var (
					times []time.Duration
					kept  int64
				)
				for b.Loop() {
					ctx, cancel := context.WithCancel(b.Context())
					start := time.Now()
					c := follow(ctx, backend)
					awaitCandidate(b, c, size)
					times = append(times, time.Since(start))
					cancel()
					with := heapInUse()
					runtime.KeepAlive(c)
					kept += with - heapInUse()
				}
				b.ReportMetric(float64(median(times).Nanoseconds())/float64(size), "ns/record")
				b.ReportMetric(float64(kept)/float64(size*b.N), "B/record")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
