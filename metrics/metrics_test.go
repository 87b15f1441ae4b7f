package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/metrics"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/selector"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// series maps "name label-values", without the prefix natscout_, to a value.
// For a histogram that is the sum.
type series map[string]float64

func scrape(t *testing.T, collectors ...prometheus.Collector) series {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	for _, c := range collectors {
		require.NoError(t, registry.Register(c))
	}
	families, err := registry.Gather()
	require.NoError(t, err)
	found := series{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			key := strings.TrimPrefix(family.GetName(), "natscout_")
			for _, label := range m.GetLabel() {
				key += " " + label.GetValue()
			}
			found[key] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return found
}

func fixed(s failover.Snapshot) func() failover.Snapshot {
	return func() failover.Snapshot { return s }
}

func TestARealFailover(t *testing.T) {
	a, b := testbed.StartServer(t), testbed.StartServer(t)
	var backend discoverytest.Backend
	backend.Set(discovery.Server{URL: a.URL()}, discovery.Server{URL: b.URL(), Priority: 1})
	c := metrics.New(metrics.Config{})
	await := func(key string) series {
		t.Helper()
		testbed.Eventually(t, func() bool { return scrape(t, c)[key] > 0 }, key)
		return scrape(t, c)
	}

	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	nc, err := natsconn.Connect(ctx, natsconn.Config{
		Backends:    []discovery.Backend{discovery.Named("registry", &backend)},
		OnEvent:     c.Observe,
		MaxParallel: 1,
		Timeout:     testbed.Patience,
	})
	require.NoError(t, err)
	defer nc.Close()
	untrack := c.Track(nc.Snapshot)
	assert.Subset(t, await("attempts_total success login"), series{
		"attempts_total success login": 1, "failovers_total": 0, "connected": 1, "candidates": 2,
		"backend_servers registry": 2, "backend_stale registry": 0,
	})

	require.NoError(t, nc.Move(ctx))
	assert.Subset(t, await("moves_total requested false"), series{"moves_total requested false": 1, "failovers_total": 0})

	b.Stop()
	assert.Subset(t, await("failover_duration_seconds"), series{"disconnects_total": 1, "connected": 1})
	assert.Subset(t, scrape(t, c), series{"failovers_total": 1})

	backend.Fail(errors.New("down"))
	a.Stop()
	await("backend_stale_seconds registry")
	await("attempts_total failure tcp")
	got := await("escalations_total back_off")
	assert.Subset(t, got, series{"connected": 0, "tracked": 1, "backend_stale registry": 1, "backend_servers registry": 2})
	assert.NotContains(t, fmt.Sprint(got), "127.0.0.1")

	problems, err := testutil.CollectAndLint(c)
	require.NoError(t, err)
	assert.Empty(t, problems)

	untrack()
	untrack()
	got = scrape(t, c)
	assert.Subset(t, got, series{"tracked": 0, "candidates": 0})
	assert.NotContains(t, got, "backend_stale registry")
}

func TestAFailingCheckIsCountedUntilItsServerIsLeft(t *testing.T) {
	nodes := testbed.StartCluster(t, 2).Servers()
	var backend discoverytest.Backend
	backend.Set(discovery.Server{URL: nodes[0].URL()}, discovery.Server{URL: nodes[1].URL(), Priority: 1})
	var secondPasses atomic.Bool
	c := metrics.New(metrics.Config{})
	await := func(key string, want float64) {
		t.Helper()
		testbed.Eventually(t, func() bool {
			got, ok := scrape(t, c)[key]
			return ok && got == want
		}, key)
	}
	nc, err := natsconn.Connect(t.Context(), natsconn.Config{
		Backends: []discovery.Backend{&backend}, OnEvent: c.Observe, MaxParallel: 1,
		HealthEvery: 20 * time.Millisecond, MoveWindow: time.Millisecond,
		Health: []health.Check{
			{Name: "mute", Run: func(context.Context, health.Server) error { return health.ErrCannotTell }},
			{Name: "own", Run: func(_ context.Context, s health.Server) error {
				if s.ID == nodes[1].ID() && secondPasses.Load() {
					return nil
				}
				return errors.New("unfit")
			}},
		},
	})
	require.NoError(t, err)
	defer nc.Close()
	c.Track(nc.Snapshot)

	await("failed_moves_total unhealthy", 1)
	got := scrape(t, c)
	assert.Subset(t, got, series{"unhealthy own": 1, "unhealthy mute": 0, "moves_total unhealthy false": 0})
	assert.Positive(t, got["attempts_total failure health"])

	secondPasses.Store(true)
	await("moves_total unhealthy false", 1)
	await("unhealthy own", 0)
}

func TestEachEventMovesItsOwnSeries(t *testing.T) {
	for _, c := range []struct {
		event failover.Event
		want  series
	}{
		{failover.Attempted{Stage: failover.StageTLS, Err: errors.New("bad")}, series{"attempts_total failure tls": 1}},
		{failover.Attempted{Stage: failover.StageInfo, Err: fmt.Errorf("late: %w", failover.ErrAbandoned)}, series{"attempts_total abandoned info": 1}},
		{failover.Attempted{Stage: "new", Err: errors.New("bad")}, series{"attempts_total failure other": 1}},
		{failover.Connected{Reason: selector.ReasonLost, Duration: 2 * time.Second}, series{"failovers_total": 1, "failover_duration_seconds": 2}},
		{failover.Connected{Reason: selector.ReasonFirstConnect, Duration: time.Second}, series{}},
		{failover.Moved{Reason: selector.ReasonLameDuck, Seamless: true}, series{"moves_total lame_duck true": 1}},
		{failover.Stayed{Reason: selector.ReasonDraining}, series{"failed_moves_total draining": 1}},
		{failover.Escalated{Step: failover.StepRefresher}, series{"escalations_total ask_refresher": 1}},
		{failover.Dropped{Count: 7}, series{"dropped_events_total": 7}},
		{failover.ListChanged{Source: "x"}, series{}},
	} {
		collector := metrics.New(metrics.Config{})
		collector.Observe(c.event)
		moved := series{}
		for key, value := range scrape(t, collector) {
			if value != 0 {
				moved[key] = value
			}
		}
		assert.Equal(t, c.want, moved, "%v", c.event)
	}
}

func TestConnectionsAndNamesakesMerge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		known := func(url string) selector.Candidate { return selector.Candidate{Server: discovery.Server{URL: url}} }
		c := metrics.New(metrics.Config{})
		c.Track(fixed(failover.Snapshot{
			Connected:  true,
			Candidates: []selector.Candidate{known("a:1"), known("b:1")},
			Backends: []failover.BackendState{
				{Name: "static", Size: 2, Stale: true, StaleSince: time.Now().Add(-time.Minute)},
				{Name: "static", Size: 5, Warnings: []error{errors.New("skipped")}},
				{Name: "bad\xff", Size: 1},
			},
		}))
		c.Track(fixed(failover.Snapshot{
			Candidates: []selector.Candidate{known("nats://b:1"), known("c:1")},
			Backends:   []failover.BackendState{{Name: "static", Size: 3}},
		}))
		assert.Subset(t, scrape(t, c), series{
			"tracked": 2, "connected": 1, "candidates": 3,
			"backend_servers static": 3, "backend_stale static": 1, "backend_stale_seconds static": 60,
			"backend_servers static #2": 5, "backend_stale static #2": 0, "backend_warnings static #2": 1,
			`backend_servers bad\xff`: 1,
		})
	})
}

func TestBackendNamesAreCappedForGood(t *testing.T) {
	c, seen := metrics.New(metrics.Config{}), map[string]bool{}
	for i := range 100 {
		untrack := c.Track(fixed(failover.Snapshot{Backends: []failover.BackendState{{Name: fmt.Sprint("b", i)}}}))
		for key := range scrape(t, c) {
			if name, ok := strings.CutPrefix(key, "backend_servers "); ok {
				seen[name] = true
			}
		}
		untrack()
	}
	assert.Len(t, seen, 33)
	assert.Contains(t, seen, "other")
}

func TestCollectorsShareARegistry(t *testing.T) {
	east, west := metrics.New(metrics.Config{ConstLabels: prometheus.Labels{"remote": "east"}}), metrics.New(metrics.Config{ConstLabels: prometheus.Labels{"remote": "west"}})
	east.Observe(failover.Disconnected{})
	west.Track(fixed(failover.Snapshot{Connected: true}))
	assert.Subset(t, scrape(t, east, west), series{
		"disconnects_total east": 1, "disconnects_total west": 0, "connected east": 0, "connected west": 1,
	})
}
