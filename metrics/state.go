package metrics

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

// maxBackends is how many backends and health checks a collector ever tells apart.
const maxBackends = 32

// state collects the gauges, from the snapshots of the tracked connections.
type state struct {
	tracked, connected, candidates, unhealthy *prometheus.Desc
	stale, staleFor, size, warnings           *prometheus.Desc

	mu      sync.Mutex
	sources []*source
	names   map[string]bool // the values given to the labels backend and check so far
}

// source gives a snapshot function an identity.
type source struct{ snapshot func() failover.Snapshot }

// backend holds the highest figures among the backends under one label.
type backend struct{ stale, staleFor, size, warnings float64 }

func newState(constLabels prometheus.Labels) *state {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, constLabels)
	}
	return &state{
		tracked:    desc("natscout_tracked", "Connections that are tracked."),
		connected:  desc("natscout_connected", "Tracked connections that are up."),
		candidates: desc("natscout_candidates", "Distinct servers that the tracked connections know."),
		unhealthy:  desc("natscout_unhealthy", "Tracked connections whose server fails the health check.", "check"),
		stale:      desc("natscout_backend_stale", "1 if the backend has failed since its last list, else 0.", "backend"),
		staleFor:   desc("natscout_backend_stale_seconds", "How long the backend has been stale, or 0.", "backend"),
		size:       desc("natscout_backend_servers", "Servers in the backend's last list.", "backend"),
		warnings:   desc("natscout_backend_warnings", "Flaws in the backend's last list, such as skipped records, up to 100.", "backend"),
		names:      map[string]bool{},
	}
}

func (s *state) track(snapshot func() failover.Snapshot) (untrack func()) {
	added := &source{snapshot}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources = append(s.sources, added)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sources = slices.DeleteFunc(s.sources, func(src *source) bool { return src == added })
	}
}

func (s *state) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{s.tracked, s.connected, s.candidates, s.unhealthy, s.stale, s.staleFor, s.size, s.warnings} {
		ch <- desc
	}
}

func (s *state) Collect(ch chan<- prometheus.Metric) {
	s.mu.Lock()
	sources := slices.Clone(s.sources)
	s.mu.Unlock()

	connected, servers, backends := 0, map[string]bool{}, map[string]backend{}
	unhealthy := map[string]float64{}
	for _, src := range sources {
		snapshot := src.snapshot()
		if snapshot.Connected {
			connected++
		}
		for _, candidate := range snapshot.Candidates {
			servers[candidate.Key()+address.Query(candidate.URL)] = true
		}
		for _, state := range snapshot.Health {
			failing := 0.0
			if state.Failing() {
				failing = 1
			}
			unhealthy[s.labelFor(text.Excerpt(state.Check))] += failing
		}
		s.merge(backends, snapshot.Backends)
	}

	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		ch <- metric
	}
	gauge(s.tracked, float64(len(sources)))
	gauge(s.connected, float64(connected))
	gauge(s.candidates, float64(len(servers)))
	for check, count := range unhealthy {
		gauge(s.unhealthy, count, check)
	}
	for name, b := range backends {
		gauge(s.stale, b.stale, name)
		gauge(s.staleFor, b.staleFor, name)
		gauge(s.size, b.size, name)
		gauge(s.warnings, b.warnings, name)
	}
}

// merge adds one connection's backends. Two of the same name within it are different
// backends, and are numbered. Across connections, one name is taken to be one backend.
func (s *state) merge(into map[string]backend, states []failover.BackendState) {
	seen := map[string]int{}
	for _, state := range states {
		name := text.Excerpt(state.Name)
		seen[name]++
		if seen[name] > 1 {
			name += " #" + strconv.Itoa(seen[name])
		}
		name = s.labelFor(name)

		b := into[name]
		b.size = max(b.size, float64(state.Size))
		b.warnings = max(b.warnings, float64(len(state.Warnings)))
		if state.Stale {
			b.stale, b.staleFor = 1, max(b.staleFor, time.Since(state.StaleSince).Seconds())
		}
		into[name] = b
	}
}

// labelFor returns name, or "other" once the limit on names is reached.
func (s *state) labelFor(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.names[name] && len(s.names) == maxBackends {
		return other
	}
	s.names[name] = true
	return name
}
