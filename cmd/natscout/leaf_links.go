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

// hubLink is a remote of the file, with what lives as long as it is unchanged.
type hubLink struct {
	remote    leaf.Remote
	number    int // names it in the log, the metrics and /healthz
	sources   sources
	collector *metrics.Collector
}

// openLinks returns a link for each of c's remotes: the running one if it has not
// changed, or else a new one with the lowest free number. It dials nothing.
func (d *daemon) openLinks(c *config.Leaf, running []*hubLink) ([]*hubLink, error) {
	links, taken := make([]*hubLink, len(c.Remotes)), map[int]bool{}
	for _, link := range running {
		if i := slices.IndexFunc(c.Remotes, func(r config.Remote) bool { return r.ID == link.remote.ID }); i >= 0 {
			links[i], taken[link.number] = link, true
		}
	}
	var errs []error
	number := 1
	for i, r := range c.Remotes {
		if links[i] != nil {
			continue
		}
		for taken[number] {
			number++
		}
		taken[number] = true
		label := strconv.Itoa(number)
		collector := metrics.New(metrics.Config{ConstLabels: prometheus.Labels{"remote": label}})
		r.Upstream.OnEvent, r.Upstream.Logger = collector.Observe, d.log.With("remote", label)
		opened, err := d.openNamed(&r.Upstream, r.Sources)
		errs = append(errs, err)
		links[i] = &hubLink{remote: r.Remote, number: number, sources: opened, collector: collector}
	}
	if err := errors.Join(errs...); err != nil {
		closeLinks(linksExcept(links, running))
		return nil, err
	}
	return links, nil
}

// publishLinks adds the metrics of links that the node has just taken on.
func (l *leafDaemon) publishLinks(links []*hubLink) {
	for _, link := range links {
		link.collector.Track(func() failover.Snapshot { return l.node.Snapshot(link.remote.ID) })
		l.registry.MustRegister(link.collector)
	}
}

func closeLinks(links []*hubLink) {
	for _, link := range links {
		link.sources.close()
	}
}

func linksExcept(links, others []*hubLink) []*hubLink {
	return slices.DeleteFunc(slices.Clone(links), func(link *hubLink) bool { return slices.Contains(others, link) })
}

func leafConfig(c *config.Leaf, links []*hubLink) leaf.Config {
	remotes := make([]leaf.Remote, len(links))
	for i, link := range links {
		remotes[i] = link.remote
	}
	return leaf.Config{Options: c.Options, Remotes: remotes}
}
