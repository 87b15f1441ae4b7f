package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

var (
	seedFlag  = flag.Uint64("seed", 0, "the schedule to replay; 0 picks one")
	faults    = flag.Int("faults", len(serverFaults)+len(outages), "how many faults to inject, at least")
	bound     = flag.Duration("bound", slowdown*20*time.Second, "how long a client may take to recover")
	deadAfter = flag.Duration("dead-after", timeout, "the fleet's Config.DeadAfter")
)

func TestMain(m *testing.M) {
	runtime.MemProfileRate = 32 << 10 // fine enough to tell whose heap has grown
	// A nats-server that shuts down while it creates a Raft group leaves that group's
	// file store open. These two goroutines are that store's, and no client's.
	const server = "github.com/nats-io/nats-server/v2/server"
	goleak.VerifyTestMain(m,
		goleak.IgnoreTopFunction(server+".(*fileStore).flushStreamStateLoop"),
		goleak.IgnoreTopFunction(server+"/ats.Register.func1"),
		goleak.IgnoreAnyFunction(jsbed.ChunkHandler))
}

func TestSoak(t *testing.T) {
	program.Find(t, "consul")
	program.Find(t, "kube-apiserver")
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	// Printed at once, since a panic or a timeout runs no clean-up.
	replay := fmt.Sprintf("go test ./soak -v -timeout 1h -seed %d -faults %d -dead-after %v", seed, *faults, *deadAfter)
	fmt.Println("to replay this schedule:", replay)

	before := measure(openSockets(t))
	if !t.Run("faults", func(t *testing.T) { newWorld(t).run(schedule(seed, *faults)) }) {
		t.Fatal("to replay this schedule:", replay)
	}
	requireReturn(t, "after closing", before, usage{heap: 512 << 10}, func() int { return openSockets(t) })
}

// world is everything that a run consists of.
type world struct {
	t          *testing.T
	findings   *findings
	servers    *servers
	registries *registries
	fleet      *fleet

	step             string        // what is being done, for messages
	slowest          time.Duration // the longest that the fleet took to recover
	slowestPartition time.Duration // the longest that a client took to reach the larger side
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, findings: new(findings), step: "start"}
	w.servers = startServers(t, w.findings)
	w.registries = startRegistries(t)
	w.list()
	w.fleet = startFleet(t, w.servers, w.registries, w.findings)
	return w
}

func (w *world) run(steps []step) {
	w.requireService()
	w.requireLists()
	// Every connection has its buffers by now, so what follows is growth.
	before := measure(w.servers.open())
	// These end before the next measure, so their goroutines are no part of this one.
	apps := startApps(w.t, w.fleet)

	count := 0
	for i, s := range steps {
		w.step = fmt.Sprintf("step %d (%v)", i+1, s)
		start := time.Now()
		s.apply(w)
		w.requireLists()
		w.requireService()
		count += s.faults()
		w.t.Logf("%s took %v", w.step, time.Since(start).Round(time.Millisecond))
	}

	w.step = "end"
	apps.finish(w)
	w.fleet.stopTraffic()
	acked := w.fleet.requireStored()
	// A client may be in the middle of a move, or of a watch's restart.
	slack := usage{goroutines: 10, sockets: 2, heap: len(w.fleet.clients) * 128 << 10}
	requireReturn(w.t, "with the clients open", before, slack, w.servers.open)
	require.Empty(w.t, w.findings.all())
	for _, impostor := range w.servers.impostors {
		require.Positive(w.t, impostor.Accepted(), "no client tried an impostor")
	}
	w.t.Logf("%d faults, slowest recovery %v, slowest to leave a partition %v, %d acknowledged messages, %s",
		count, w.slowest.Round(time.Millisecond), w.slowestPartition.Round(time.Millisecond), acked, w.fleet.totals())
}

// list makes the registries list the servers as they now are.
func (w *world) list() { w.registries.set(w.servers.lists()) }

// requireService waits until each client has received a message that its
// neighbour published after this call began.
func (w *world) requireService() {
	w.t.Helper()
	w.requireServiceOf(func(*client) bool { return true })
}

func (w *world) requireServiceOf(chosen func(*client) bool) {
	w.t.Helper()
	start, marks := time.Now(), map[*client]int64{}
	for _, c := range w.fleet.clients {
		marks[c] = c.neighbour.published.Load()
	}
	w.requireAll("receives nothing", func(c *client) bool { return !chosen(c) || c.latest.Load() > marks[c] })
	w.slowest = max(w.slowest, time.Since(start))
}

// requireLists waits until each client knows the servers that are listed. It
// could not otherwise be expected to ride out the next registry outage.
func (w *world) requireLists() {
	w.t.Helper()
	lists := w.servers.lists()
	w.requireAll("has an old list", func(c *client) bool { return c.counts(len(lists[c.listing])) && c.knows(lists) })
}

func (w *world) requireAll(complaint string, ok func(*client) bool) {
	w.t.Helper()
	waiting := slices.Clone(w.fleet.clients)
	for deadline := time.Now().Add(*bound); ; time.Sleep(15 * time.Millisecond) {
		require.Empty(w.t, w.findings.all(), w.step)
		if waiting = slices.DeleteFunc(waiting, ok); len(waiting) == 0 {
			return
		}
		if time.Now().After(deadline) {
			for _, c := range waiting {
				w.t.Errorf("%s: after %v, %s %s\n%s\nits neighbour, %s", w.step, *bound, c.name, complaint, c.history(), c.neighbour.history())
			}
			w.t.FailNow()
		}
	}
}

// findings collects the broken promises that any goroutine sees.
type findings struct {
	mu   sync.Mutex
	list []string
}

func (f *findings) add(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.list) < 5 {
		f.list = append(f.list, fmt.Sprintf(format, args...))
	}
}

func (f *findings) all() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.list)
}
