package engine_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/selector"
)

func TestEvents(t *testing.T) {
	bubble(t, "come in order, and as log records", func(t *testing.T) {
		var log bytes.Buffer
		w := newWorld(t, failover.Config{Backends: listing("dead", "up"), Logger: slog.New(slog.NewTextHandler(&log, nil))})
		w.mustReach("up", 1)
		w.lose()
		synctest.Wait()
		var lines []string
		for _, e := range w.events.all() {
			lines = append(lines, e.String())
		}
		require.Equal(t, []string{
			`list changed source=static size=2 added=2 changed=0 removed=0`,
			`attempt failed server=nats://dead:4222 source=static stage=tcp number=1 duration=0s error="connection refused"`,
			`attempt succeeded server=nats://up:4222 source=static stage=login number=2 duration=0s`,
			`connected server=nats://up:4222 source=static transport=tcp reason=first_connect attempts=2 duration=0s`,
			`disconnected server=nats://up:4222 error=EOF`,
		}, lines)
		require.Contains(t, log.String(), `level=WARN msg="attempt failed" server=nats://dead:4222 source=static stage=tcp`)
		require.Contains(t, log.String(), `level=INFO msg=connected`)
		require.NotContains(t, log.String(), "succeeded", "that is for the debug level")
	})

	bubble(t, "that a slow handler misses are counted", func(t *testing.T) {
		const attempts = 1500
		var seen recorder[failover.Event]
		release := make(chan struct{})
		w := newWorld(t, failover.Config{Backends: listing("dead"), OnEvent: func(e failover.Event) {
			<-release
			seen.add(e)
		}})
		synctest.Wait() // the handler holds the first event
		require.ErrorIs(t, w.mustFail(attempts), syscall.ECONNREFUSED)
		close(release)
		synctest.Wait()
		events := seen.all()
		require.Len(t, events, 1+1024+1)
		require.Equal(t, failover.Dropped{Count: 3*attempts - 1024}, events[len(events)-1])
	})

	bubble(t, "hold no secrets, and nor do errors and snapshots", func(t *testing.T) {
		w := newWorld(t, failover.Config{Backends: listing("app:hunter2@dead", "hunter2@silent")})
		values := []any{w.mustFail(2), w.Snapshot()}
		for _, e := range w.events.all() {
			values = append(values, e)
		}
		for _, v := range values {
			encoded, err := json.Marshal(v)
			require.NoError(t, err)
			require.NotContains(t, fmt.Sprintf("%v %+[1]v %#[1]v %s", v, encoded), "hunter2")
		}
	})
}

func TestSnapshotOfNothingHasEmptyLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		data, err := json.Marshal(newWorld(t, failover.Config{Selector: selector.Default()}).Snapshot())
		require.NoError(t, err)
		require.Contains(t, string(data), `"candidates":[]`)
		require.Contains(t, string(data), `"backends":[]`)
	})
}

func TestSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := discovery.BackendFunc(func(context.Context, func([]discovery.Server)) error { return io.ErrClosedPipe })
		w := newWorld(t, failover.Config{Backends: append(listing("dead", "up"), broken)})
		w.mustReach("up", 1)
		s, now := w.Snapshot(), time.Now()
		require.Len(t, s.Candidates, 2)
		require.Equal(t, "up", hostOf(s.Candidates[0].Server))
		require.Equal(t, 1, s.Candidates[1].Failures)
		require.ErrorIs(t, s.Candidates[1].LastErr, syscall.ECONNREFUSED)
		require.Equal(t, []failover.BackendState{
			{Name: "static", Size: 2, Updated: now},
			{Name: "backend 2", Stale: true, Err: io.ErrClosedPipe, StaleSince: now},
		}, s.Backends)
	})
}
