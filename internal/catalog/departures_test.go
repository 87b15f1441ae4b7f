package catalog_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/catalog"
)

// window is the documented time for which a server that left is remembered.
const window = time.Minute

func numbered(from, count int) []discovery.Server {
	list := make([]discovery.Server, count)
	for i := range list {
		list[i].URL = fmt.Sprintf("n%d:1", from+i)
	}
	return list
}

func TestAListThatEmptiesRecordByRecordRemainsWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newManual()
		w := watch(t, m)
		m.list(servers("early:1", "a:1", "b:1", "c:1")...)
		m.list(servers("a:1", "b:1", "c:1")...)
		time.Sleep(time.Nanosecond)
		m.list(servers("b:1", "c:1")...)
		time.Sleep(window)
		m.list(servers("c:1")...)
		require.Equal(t, []string{"nats://c:1"}, w.urls(), "no last resort while the list has servers")

		m.list()
		want := []string{"nats://c:1", "nats://b:1", "nats://a:1"}
		require.Equal(t, want, w.urls())
		for _, e := range w.View().Entries {
			require.Equal(t, catalog.LastResort, e.Rank)
		}

		time.Sleep(time.Hour)
		m.list()
		require.Equal(t, want, w.urls(), "it lasts as long as the list is empty")

		m.list(servers("d:1")...)
		m.list()
		require.Equal(t, []string{"nats://d:1"}, w.urls())
	})
}

func TestADrainedServerRemainsOnlyFromTheLastList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := discovery.Server{URL: "a:1", Draining: true}, discovery.Server{URL: "b:1", Draining: true}
		m := newManual()
		w := watch(t, m)
		m.list(servers("a:1", "b:1", "c:1")...)
		m.list(b)
		m.list(a, b) // its earlier departure no longer counts
		m.list(b)
		m.list()
		require.Equal(t, []string{"nats://b:1", "nats://c:1"}, w.urls())
		require.True(t, w.View().Entries[0].Draining)
	})
}

func TestTheLastResortIsNoLongerThanAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newManual()
		w := watch(t, m)
		m.list(numbered(0, discovery.MaxServers)...)
		m.list(discovery.Server{URL: "a:1"}, discovery.Server{URL: "b:1", Draining: true})
		m.list()
		urls := w.urls()
		require.Len(t, urls, discovery.MaxServers)
		require.Equal(t, []string{"nats://a:1", "nats://b:1", "nats://n0:1"}, urls[:3])
	})
}

func TestChurnDoesNotGrowTheHeap(t *testing.T) {
	const size = 2000
	for name, tc := range map[string]struct {
		pause  time.Duration
		hosts  int // after which the addresses repeat
		warmUp int // lists
	}{
		"new servers for ever":     {pause: window / 2, hosts: 1 << 30, warmUp: 5},
		"the same servers flap":    {hosts: 2 * size, warmUp: 5},
		"new servers in one burst": {hosts: 1 << 30, warmUp: discovery.MaxServers/size + 5},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m, next := newManual(), 0
				w := watch(t, m)
				heapAfter := func(lists int) int {
					for range lists {
						m.list(numbered(next%tc.hosts, size)...)
						next += size
						w.events = nil
						time.Sleep(tc.pause)
					}
					var stats runtime.MemStats
					runtime.GC()
					runtime.ReadMemStats(&stats)
					return int(stats.HeapAlloc)
				}
				before := heapAfter(tc.warmUp)
				// To keep these 50,000 departures would take over 12 MiB.
				require.Less(t, heapAfter(25)-before, 6<<20)
			})
		})
	}
}
