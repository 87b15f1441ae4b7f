package bench

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// BenchmarkServerDies stops the connected node of a cluster of three.
func BenchmarkServerDies(b *testing.B) {
	compare(b, func(b *testing.B, c contender) {
		cluster := testbed.StartCluster(b, 3)
		var times samples
		for b.Loop() {
			p := startProbe(b, c, target{urls: cluster.URLs()})
			victim := cluster.ByID(p.ConnectedServerId())
			took, recovered := p.kill(victim, testbed.Patience)
			require.True(b, recovered)
			times = append(times, took)
			p.close()
			victim.Restart()
		}
		reportMillis(b, times.median(), "failover")
	})
}

// BenchmarkAllReplaced replaces a cluster of three by one that only etcd knows.
// The new one is listed either before the old one stops or after, and the clock
// starts with whichever comes second.
func BenchmarkAllReplaced(b *testing.B) {
	b.Run("listed-before", func(b *testing.B) { benchReplacement(b, replacement.listThenStop) })
	b.Run("listed-after", func(b *testing.B) { benchReplacement(b, replacement.stopThenList) })
}

func benchReplacement(b *testing.B, trial func(replacement, *testing.B) (time.Duration, bool)) {
	compare(b, func(b *testing.B, c contender) {
		r := replacement{contender: c, registry: startRegistry(b), next: testbed.StartCluster(b, 3)}
		r.registry.list(b, r.next.URLs())
		var times samples
		for b.Loop() {
			r.old, r.next = r.next, testbed.StartCluster(b, 3)
			r.probe = startProbe(b, c, target{urls: r.old.URLs(), registry: r.registry})
			if took, recovered := trial(r, b); recovered {
				require.NotNil(b, r.next.ByID(r.probe.ConnectedServerId()))
				times = append(times, took)
			} else {
				require.False(b, c.followsRegistry, "the client did not recover")
			}
			r.probe.close()
		}
		b.ReportMetric(100*float64(len(times))/float64(b.N), "recovered-%")
		if len(times) > 0 {
			reportMillis(b, times.median(), "failover")
		}
	})
}

// replacement is one trial of BenchmarkAllReplaced.
type replacement struct {
	contender contender
	probe     *probe
	registry  *registry
	old, next *testbed.Cluster
}

func (r replacement) listThenStop(b *testing.B) (time.Duration, bool) {
	urls := r.next.URLs()
	r.registry.list(b, urls)
	if r.contender.followsRegistry {
		testbed.Eventually(b, func() bool { return slices.Contains(r.probe.known(), urls[0]) })
	}
	return r.probe.kill(r.stopOthers(), r.limit())
}

func (r replacement) stopThenList(b *testing.B) (time.Duration, bool) {
	urls := r.next.URLs()
	r.stopOthers().Stop()
	// The outage varies, so that it ends at no fixed point of a retry cycle.
	time.Sleep(100*time.Millisecond + rand.N(100*time.Millisecond))
	start := time.Now()
	r.registry.list(b, urls)
	recovered := r.probe.recovers(r.limit())
	return time.Since(start), recovered
}

// stopOthers stops the old nodes but for the connected one, which it returns.
// With that one last, the client cannot stop over on another.
func (r replacement) stopOthers() *testbed.Server {
	connected := r.old.ByID(r.probe.ConnectedServerId())
	for _, s := range r.old.Servers() {
		if s != connected {
			s.Stop()
		}
	}
	return connected
}

// limit is how long to wait for recovery. A contender that cannot learn of the
// new servers gets the time to go through its pool twice.
func (r replacement) limit() time.Duration {
	if r.contender.followsRegistry {
		return testbed.Patience
	}
	return nats.DefaultReconnectWait + 2*nats.DefaultReconnectJitter
}

// BenchmarkSilentServers stops the connected server of ten, when eight of the
// others accept connections and then say nothing.
//
// The result turns on how many silent servers are tried before the healthy
// one. So that luck favours no contender, all go through the list in order,
// and every nine trials put the healthy server in each place once.
func BenchmarkSilentServers(b *testing.B) {
	// From the middle outwards, so that fewer trials have the same median place.
	places := []int{4, 3, 5, 2, 6, 1, 7, 0, 8}
	compare(b, func(b *testing.B, c contender) {
		victim, healthy := testbed.StartServer(b), testbed.StartServer(b)
		var silent []string
		for range len(places) - 1 {
			silent = append(silent, testbed.StartSilent(b).URL())
		}
		var times, stalls samples
		for b.Loop() {
			place := places[len(times)%len(places)]
			urls := slices.Concat([]string{victim.URL()}, silent[:place], []string{healthy.URL()}, silent[place:])
			p := startProbe(b, c, target{urls: urls}, nats.DontRandomize())
			worstStall := timePublishes(b, p.Conn)
			took, recovered := p.kill(victim, testbed.Patience)
			times, stalls = append(times, took), append(stalls, worstStall())
			require.True(b, recovered)
			p.close()
			victim.Restart()
		}
		reportMillis(b, times.median(), "failover")
		reportMillis(b, slices.Max(times), "max-failover")
		reportMillis(b, stalls.median(), "stall")
		reportMillis(b, slices.Max(stalls), "max-stall")
	})
}
