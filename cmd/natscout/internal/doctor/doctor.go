// Package doctor tries every server that a client could be sent to, the way
// that client would, and explains what goes wrong.
package doctor

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/gossip"
)

const (
	defaultTimeout  = 10 * time.Second
	defaultParallel = 64
	// stagesPerTimeout divides the time so that, after the sources' half, one
	// silent stage and the tries that explain it still fit.
	stagesPerTimeout = 5
	addressStagger   = 100 * time.Millisecond
)

// Options configure an examination.
type Options struct {
	// Config is the client's. Of it, Backends, Defaults, Profiles, Gossip, Health,
	// Timeout (for a stage), AskTimeout and MaxParallel count. The last three
	// default to a fifth of Timeout, half of Timeout, and 64 servers. AskTimeout
	// is never more than its default.
	Config failover.Config
	// Timeout bounds the whole examination. The default is 10s.
	Timeout time.Duration
	// Leaf says that the servers are hubs, to be tried as a leaf node would.
	Leaf bool
	// Cluster is the name of that leaf node's own cluster, if it has one.
	Cluster string
	// FromFile says that Config comes from a daemon's file. A profile that it
	// lacks is then an error, and fixes name the file's keys instead of flags.
	FromFile bool
	// PassLogin says that Config is that of a relay which sends its clients' own
	// logins. It is then no failure that a server asks for one.
	PassLogin bool
}

// exam is one examination. It does not change once it has begun.
type exam struct {
	cfg                 failover.Config
	role                role
	terms               terms
	fromFile, passLogin bool
	dialer              dial.Dialer
}

// Examine asks the sources, and then tries each server that they list or that
// one of those announces. If time runs out or ctx ends, it reports what it
// has. Its error is that of a source which can never work.
func Examine(ctx context.Context, opts Options) (*Report, error) {
	timeout := cmp.Or(opts.Timeout, defaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	e := &exam{
		cfg: opts.Config, role: role{leaf: opts.Leaf, cluster: opts.Cluster},
		terms: flagTerms, fromFile: opts.FromFile, passLogin: opts.PassLogin,
		dialer: dial.Dialer{
			Timeout: cmp.Or(opts.Config.Timeout, timeout/stagesPerTimeout),
			Stagger: addressStagger,
			Leaf:    opts.Leaf,
		},
	}
	if opts.FromFile {
		e.terms = fileTerms
	}

	known, sources, err := askSources(ctx, e.cfg, min(cmp.Or(e.cfg.AskTimeout, timeout), timeout/2))
	if err != nil {
		return nil, err
	}
	var records map[string][]Record
	var reading sync.WaitGroup
	reading.Go(func() { records = readRecords(ctx, e.cfg.Backends, sources) })
	visits := e.visitAll(ctx, known)
	e.askAll(ctx, visits)
	reading.Wait()

	report := &Report{Sources: sources, Servers: make([]Server, len(visits))}
	announced := collectAnnouncements(visits)
	for i, v := range visits {
		v.records = records[v.Key]
		report.Servers[i] = v.describe(announced)
	}
	report.Findings = append(findSplits(visits, report.Servers), compareClusters(report.Servers)...)
	report.Verdict = report.verdict()
	return report, nil
}

func (e *exam) parallel() int { return cmp.Or(e.cfg.MaxParallel, defaultParallel) }

// visitAll tries the listed servers, and each gossiped one as soon as it is
// heard of. Once ctx has ended, the remaining visits fail without a dial.
func (e *exam) visitAll(ctx context.Context, known *catalog.Catalog) []*visit {
	var visits []*visit
	added := map[string]bool{}
	addNew := func(limit int) {
		for _, entry := range known.View().Entries {
			if !added[entry.Key] && len(visits) < limit {
				added[entry.Key] = true
				visits = append(visits, &visit{Entry: entry, role: e.role, terms: e.terms})
			}
		}
	}
	listed := len(known.View().Entries)
	addNew(listed)

	parallel := e.parallel()
	finished := make(chan *visit)
	for started, done := 0, 0; done < len(visits); done++ {
		for ; started < len(visits) && started-done < parallel; started++ {
			go func(v *visit) {
				e.try(ctx, v)
				finished <- v
			}(visits[started])
		}
		if g := &(<-finished).gossip; len(g.URLs) > 0 {
			var servers []discovery.Server
			servers, g.skipped = gossip.Servers(e.cfg.Gossip, g.From, g.URLs)
			for _, s := range servers {
				g.keys = append(g.keys, s.Key())
			}
			known.SetGossip(servers, nil)
			addNew(listed + discovery.MaxServers)
		}
	}
	slices.SortFunc(visits[listed:], func(a, b *visit) int { return cmp.Compare(a.Key, b.Key) })
	return visits
}
