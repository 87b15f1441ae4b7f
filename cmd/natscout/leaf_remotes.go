package main

import (
	"errors"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/natscout/natscout/cmd/natscout/internal/config"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/leaf"
	"github.com/natscout/natscout/metrics"
)

// openRemote is a remote of the file, with its sources and metrics. A reload keeps
// it if the remote has not changed.
type openRemote struct {
	config    leaf.Remote
	number    int // names it in the log, the metrics and /healthz
	sources   sources
	collector *metrics.Collector
}

// openRemotes returns an openRemote for each of c's remotes: the running one if it has not
// changed, or else a new one with the lowest free number. It dials nothing.
func (d *daemon) openRemotes(c *config.Leaf, running []*openRemote) ([]*openRemote, error) {
	remotes, taken := make([]*openRemote, len(c.Remotes)), map[int]bool{}
	for _, remote := range running {
		if i := slices.IndexFunc(c.Remotes, func(r config.Remote) bool { return r.ID == remote.config.ID }); i >= 0 {
			remotes[i], taken[remote.number] = remote, true
		}
	}
	var errs []error
	number := 1
	for i, r := range c.Remotes {
		if remotes[i] != nil {
			continue
		}
		for taken[number] {
			number++
		}
		taken[number] = true
		label := strconv.Itoa(number)
		collector := metrics.New(metrics.Config{ConstLabels: prometheus.Labels{"remote": label}})
		r.Upstream.OnEvent, r.Upstream.Logger = collector.Observe, d.log.With("remote", label)
		opened, err := d.addFileSources(&r.Upstream, r.Sources)
		errs = append(errs, err)
		remotes[i] = &openRemote{config: r.Remote, number: number, sources: opened, collector: collector}
	}
	if err := errors.Join(errs...); err != nil {
		closeRemotes(remotesExcept(remotes, running))
		return nil, err
	}
	return remotes, nil
}

// registerMetrics adds the metrics of remotes that the node has just been given.
func (l *leafDaemon) registerMetrics(remotes []*openRemote) {
	for _, remote := range remotes {
		remote.collector.Track(func() failover.Snapshot { return l.node.Snapshot(remote.config.ID) })
		l.registry.MustRegister(remote.collector)
	}
}

func closeRemotes(remotes []*openRemote) {
	for _, remote := range remotes {
		remote.sources.close()
	}
}

func remotesExcept(remotes, others []*openRemote) []*openRemote {
	return slices.DeleteFunc(slices.Clone(remotes), func(remote *openRemote) bool { return slices.Contains(others, remote) })
}

func leafConfig(c *config.Leaf, remotes []*openRemote) leaf.Config {
	configs := make([]leaf.Remote, len(remotes))
	for i, remote := range remotes {
		configs[i] = remote.config
	}
	return leaf.Config{Options: c.Options, Remotes: configs}
}
