package soak

import (
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// usage is what the clients hold. The servers share their process, so
// goroutines and heap are counted by whose code is on the stack.
type usage struct{ goroutines, sockets, heap int }

func measure(sockets int) usage {
	runtime.GC()
	runtime.GC() // the profile lags by a cycle, and so do pools
	u := usage{sockets: sockets}
	for _, r := range profile(runtime.GoroutineProfile) {
		if clientSide(r.Stack()) {
			u.goroutines++
		}
	}
	for _, r := range profile(func(p []runtime.MemProfileRecord) (int, bool) { return runtime.MemProfile(p, false) }) {
		if r.InUseObjects() > 0 && clientSide(r.Stack()) {
			// A sample of a small object stands for about MemProfileRate bytes.
			u.heap += int(max(r.InUseBytes(), r.InUseObjects()*int64(runtime.MemProfileRate)))
		}
	}
	return u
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

// clientSide reports whether, of natscout, nats.go and the test with its
// servers, one of the first two is innermost on the stack.
func clientSide(stack []uintptr) bool {
	const module = "github.com/natscout/natscout/"
	frames := runtime.CallersFrames(stack)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		in := func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) }
		switch {
		case in(module + "soak"), in(module + "internal/testbed"), in("github.com/nats-io/nats-server"):
			return false
		case in(module), in("github.com/nats-io/nats%2ego"):
			return true
		}
	}
	return false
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
		if now.goroutines <= before.goroutines+slack.goroutines && now.sockets <= before.sockets+slack.sockets && now.heap <= before.heap+slack.heap {
			t.Logf("%s: from %+v to %+v", when, before, now)
			return
		}
		if time.Now().After(deadline) {
			require.NoError(t, pprof.Lookup("goroutine").WriteTo(t.Output(), 1))
			t.Fatalf("%s: grew from %+v to %+v", when, before, now)
		}
	}
}
