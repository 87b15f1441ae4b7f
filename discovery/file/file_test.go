package file

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	quick  = Settle(20 * time.Millisecond)
	noPoll = RereadEvery(time.Hour)
)

func pollOnly(b *backend) { b.notifier = func(string) *notifier { return &notifier{} } }

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func replace(t *testing.T, path, content string) {
	t.Helper()
	write(t, path+".new", content)
	require.NoError(t, os.Rename(path+".new", path))
}

func link(t *testing.T, target, path string) {
	t.Helper()
	require.NoError(t, os.Symlink(target, path+".new"))
	require.NoError(t, os.Rename(path+".new", path))
}

// watch runs b until the test ends, and tells of each list, warning and error.
func watch(t *testing.T, b discovery.Backend) <-chan string {
	events, done := make(chan string, 100), make(chan struct{})
	ctx := discovery.WithWarnings(t.Context(), func(err error) { events <- err.Error() })
	go func() {
		defer close(done)
		events <- fmt.Sprint(b.Watch(ctx, func(list []discovery.Server) {
			events <- strings.NewReplacer("nats://", "", ":4222", "").Replace(fmt.Sprint(list))
		}))
	}()
	t.Cleanup(func() { <-done })
	return events
}

func TestContract(t *testing.T) {
	for name, tc := range map[string]struct {
		open, between, end string
		opts               []Option
	}{
		"lines":        {"# servers\n", "\n", "\n", []Option{quick, noPoll}},
		"JSON":         {"[", ",", "]", []Option{noPoll}},
		"polling only": {"[", ",", "]", []Option{pollOnly, RereadEvery(5 * time.Millisecond)}},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "servers")
			discoverytest.Contract(t, discoverytest.Subject{
				Backend: New(path, tc.opts...),
				Break:   func() { replace(t, path, "null") },
				Set: func(servers []discovery.Server) {
					var records []string
					for _, s := range servers {
						record, err := discovery.MarshalRecord(s)
						require.NoError(t, err)
						records = append(records, string(record))
					}
					replace(t, path, tc.open+strings.Join(records, tc.between)+tc.end)
				},
			})
		})
	}
}

func TestFollowsWithoutPolling(t *testing.T) {
	t.Chdir(t.TempDir())
	// The layout of a Kubernetes ConfigMap, behind one more link.
	write(t, "one/..v1/servers", `["a"]`)
	link(t, "..v1", "one/..data")
	link(t, "..data/servers", "one/servers")
	link(t, "one", "current")
	events := watch(t, New("current/servers", noPoll, Settle(time.Hour)))
	require.Equal(t, "[a]", testbed.Receive(t, events))

	for i, change := range []func(content string){
		func(c string) { write(t, "one/..v1/servers", c) },
		func(c string) { write(t, "one/..v2/servers", c); link(t, "..v2", "one/..data") },
		func(c string) { write(t, "one/..v2/servers", c) },
		func(c string) { write(t, "two/servers", c); link(t, "two", "current") },
		func(c string) { replace(t, "two/servers", c) },
		func(c string) { require.NoError(t, os.Remove("two/servers")); write(t, "two/servers", c) },
		func(c string) { require.NoError(t, os.RemoveAll("two")); write(t, "two/servers", c) },
	} {
		change(fmt.Sprintf(`["n%d"]`, i))
		require.Equal(t, fmt.Sprintf("[n%d]", i), testbed.Receive(t, events))
	}
}

func TestSlowRewriteIsNotSeenHalfDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "servers")
		write(t, path, "a\nb\n")
		events := watch(t, New(path, pollOnly, RereadEvery(time.Millisecond)))
		require.Equal(t, "[a b]", <-events)

		for content, want := range map[string]string{"# new\ncc\ndd:4222\n": "[cc dd]", `["e", "f"]`: "[e f]"} {
			for n := range len(content) + 1 {
				require.Empty(t, events)
				write(t, path, content[:n])
				time.Sleep(400 * time.Millisecond)
			}
			require.Equal(t, want, <-events)
		}
	})
}

func TestOnlyAFreshFileWaitsAtTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "servers")
		write(t, path, "a\n")
		for age, wait := range map[time.Duration]time.Duration{
			time.Hour: 0, 100 * time.Millisecond: 400 * time.Millisecond, -time.Hour: 500 * time.Millisecond,
		} {
			start := time.Now()
			require.NoError(t, os.Chtimes(path, start, start.Add(-age)))
			require.Equal(t, "[a]", <-watch(t, New(path, pollOnly)))
			require.Equal(t, wait, time.Since(start))
		}
	})
}

func TestWarningNamesTheFileAndLine(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "servers", "a\nb:x\nc\n")
	events := watch(t, New("servers", quick))
	require.Contains(t, testbed.Receive(t, events), "skipped line 2 of servers: ")
	require.Equal(t, "[a c]", testbed.Receive(t, events))
}

func TestUnreadable(t *testing.T) {
	dir := t.TempDir()
	huge := filepath.Join(dir, "huge")
	write(t, huge, "")
	require.NoError(t, os.Truncate(huge, discovery.MaxListSize+1))

	require.Equal(t, dir+": is a directory", testbed.Receive(t, watch(t, New(dir))))
	require.Equal(t, huge+": is over the limit of 16 MiB", testbed.Receive(t, watch(t, New(huge))))
	require.ErrorIs(t, New(huge+"-not").Watch(t.Context(), nil), os.ErrNotExist)
	for _, b := range []discovery.Backend{New(""), New(dir, RereadEvery(-1)), New(dir, Settle(-1), nil)} {
		require.ErrorIs(t, b.Watch(t.Context(), nil), discovery.ErrMisconfigured)
	}
}

func TestConnectionKeepsTheLastListUntilTheRepair(t *testing.T) {
	server := testbed.StartServer(t)
	path := filepath.Join(t.TempDir(), "servers")
	write(t, path, server.URL())
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	conn, err := natsconn.Connect(ctx, natsconn.Config{Backends: []discovery.Backend{New(path, quick)}})
	require.NoError(t, err)
	defer conn.Close()

	replace(t, path, "[\n{\"url\": ")
	testbed.Eventually(t, func() bool { return conn.Snapshot().Backends[0].Err != nil })
	require.ErrorContains(t, conn.Snapshot().Backends[0].Err, path+": line 2: ")
	require.Len(t, conn.Snapshot().Candidates, 1)

	replace(t, path, server.URL()+"\n"+testbed.DeadURL(t))
	testbed.Eventually(t, func() bool { return len(conn.Snapshot().Candidates) == 2 })
	require.NoError(t, conn.Snapshot().Backends[0].Err)
}
