package soak

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// usage is what the clients hold. The servers share their process, so
// goroutines and heap are counted by whose code is on the stack.
type usage struct {
	goroutines, sockets, heap int
	stuckReads                int // goroutines in jsbed.ChunkHandler, which are not among the others
}

func measure(sockets int) usage {
	runtime.GC()
	runtime.GC() // the profile lags by a cycle, and so do pools
	u := usage{sockets: sockets}
	for _, r := range profile(runtime.GoroutineProfile) {
		switch {
		case inChunkHandler(r.Stack()):
			u.stuckReads++
		case clientCaller(r.Stack()) != "":
			u.goroutines++
		}
	}
	for _, bytes := range heapByCaller() {
		u.heap += bytes
	}
	return u
}

// heapByCaller returns the clients' heap by the line of their code that allocated it.
func heapByCaller() map[string]int {
	heap := map[string]int{}
	for _, r := range profile(func(p []runtime.MemProfileRecord) (int, bool) { return runtime.MemProfile(p, false) }) {
		if caller := clientCaller(r.Stack()); r.InUseObjects() > 0 && caller != "" {
			// A sample of a small object stands for about MemProfileRate bytes.
			heap[caller] += int(max(r.InUseBytes(), r.InUseObjects()*int64(runtime.MemProfileRate)))
		}
	}
	return heap
}

// largestHolders names the ten lines that hold most of the clients' heap.
func largestHolders() string {
	heap := heapByCaller()
	callers := slices.SortedFunc(maps.Keys(heap), func(a, b string) int { return heap[b] - heap[a] })
	var lines strings.Builder
	for _, caller := range callers[:min(10, len(callers))] {
		fmt.Fprintf(&lines, "\n%6d KiB %s", heap[caller]>>10, caller)
	}
	return lines.String()
}

func profile[R any](read func([]R) (int, bool)) []R {
	for size := 0; ; {
		records := make([]R, size)
		n, ok := read(records)
		if ok {
			return records[:n]
		}
		size = n + 100
	}
}

// clientCaller returns the innermost line of natscout or nats.go on the stack. It
// returns "" if there is none, or if the test or one of its servers is further in.
func clientCaller(stack []uintptr) string {
	const module = "github.com/natscout/natscout/"
	frames := runtime.CallersFrames(stack)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		in := func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) }
		switch {
		case in(module + "soak"), in(module + "internal/testbed"), in(module + "internal/embedded"), in("github.com/nats-io/nats-server"):
			return ""
		case in(module), in("github.com/nats-io/nats%2ego"):
			return fmt.Sprint(frame.Function, ":", frame.Line)
		}
	}
	return ""
}

// openSockets counts the process's sockets. Where there is no /proc it finds none.
func openSockets(t *testing.T) (count int) {
	const dir = "/proc/self/fd/"
	files, err := os.ReadDir(dir)
	if runtime.GOOS == "linux" {
		require.NoError(t, err)
	}
	for _, f := range files {
		if target, _ := os.Readlink(dir + f.Name()); strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}

// requireReturn waits until usage is no more than slack above before.
func requireReturn(t *testing.T, when string, before, slack usage, sockets func() int) {
	t.Helper()
	for deadline := time.Now().Add(testbed.Patience); ; time.Sleep(100 * time.Millisecond) {
		now := measure(sockets())
		heapLimit := before.heap + slack.heap + heldByStuckReads(now.stuckReads-before.stuckReads)
		if now.goroutines <= before.goroutines+slack.goroutines && now.sockets <= before.sockets+slack.sockets && now.heap <= heapLimit {
			t.Logf("%s: from %+v to %+v", when, before, now)
			return
		}
		if time.Now().After(deadline) {
			require.NoError(t, pprof.Lookup("goroutine").WriteTo(t.Output(), 1))
			t.Fatalf("%s: grew from %+v to %+v%s", when, before, now, largestHolders())
		}
	}
}
