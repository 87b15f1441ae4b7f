// Package doctor tries every server that a client could be sent to, the way
// that client would, and explains what goes wrong.
package doctor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/dial"
)

const (
	defaultTimeout  = 10 * time.Second
	defaultParallel = 64
	// stagesPerTimeout divides the time so that, after the sources' half, one
	// silent stage and the probes that explain it still fit.
	stagesPerTimeout = 5
	addressStagger   = 100 * time.Millisecond
)

// Options configure an examination.
type Options struct {
	// Config is the client's. Of it, Backends, Defaults, Profiles, Gossip,
	// Timeout (for a stage), AskTimeout and MaxParallel count. The last three
	// default to a fifth of Timeout, half of Timeout, and 64 servers.
	Config failover.Config
	// Timeout bounds the whole examination. The default is 10s.
	Timeout time.Duration
	// Leaf says that the servers are hubs, to be tried as a leaf node would.
	Leaf bool
}

// exam is one examination. It does not change once it has begun.
type exam struct {
	cfg    failover.Config
	role   role
	dialer dial.Dialer
}

// Examine asks the sources, and then tries each server that they list or that
// one of those announces. If time runs out or ctx ends, it reports what it
// has. Its error is that of a source which can never work.
func Examine(ctx context.Context, opts Options) (*Report, error) {
	timeout := cmp.Or(opts.Timeout, defaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	e := &exam{cfg: opts.Config, role: role{leaf: opts.Leaf}, dialer: dial.Dialer{
		Timeout: cmp.Or(opts.Config.Timeout, timeout/stagesPerTimeout),
		Stagger: addressStagger,
		Leaf:    opts.Leaf,
	}}

	listed, sources, err := askSources(ctx, e.cfg.Backends, cmp.Or(e.cfg.AskTimeout, timeout/2))
	if err != nil {
		return nil, err
	}
	visits := e.visitAll(ctx, listed)

	report := &Report{Sources: sources, Servers: make([]Server, len(visits))}
	heard := overhear(visits)
	for i, v := range visits {
		report.Servers[i] = v.describe(heard)
	}
	report.Findings = compareClusters(report.Servers)
	report.Verdict = report.verdict()
	return report, nil
}

// visitAll tries the listed servers, and each gossiped one as soon as it is
// heard of. Once ctx has ended, the remaining visits fail without a dial.
func (e *exam) visitAll(ctx context.Context, listed []catalog.Entry) []*visit {
	var visits []*visit
	known := map[string]bool{}
	add := func(entry catalog.Entry) {
		if !known[entry.Key] {
			known[entry.Key] = true
			visits = append(visits, &visit{Entry: entry, role: e.role})
		}
	}
	for _, entry := range listed {
		add(entry)
	}

	parallel := cmp.Or(e.cfg.MaxParallel, defaultParallel)
	finished := make(chan *visit)
	for started, done := 0, 0; done < len(visits); done++ {
		for ; started < len(visits) && started-done < parallel; started++ {
			go func(v *visit) {
				e.try(ctx, v)
				finished <- v
			}(visits[started])
		}
		for _, entry := range (<-finished).announces {
			if len(visits)-len(listed) < discovery.MaxServers {
				add(entry)
			}
		}
	}
	slices.SortFunc(visits[len(listed):], func(a, b *visit) int { return cmp.Compare(a.Key, b.Key) })
	return visits
}
