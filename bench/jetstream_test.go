package bench

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/internal/testbed/jsbed"
)

// catchUpLimit is past the 30 s after which nats.go and the server, on their
// defaults, make up for a lost pull request or delivery.
const catchUpLimit = 45 * time.Second

// control is nats.go on a node that never restarts.
var control = contender{name: "the control in natscout's place", kind: kindStock}

// stallGroups are the readers that share a row, by how their names begin.
var stallGroups = []string{"ordered", "durable", "KV watcher", "object read", "service"}

// jetStreamFault strikes a cluster. The connection is nil for the control.
type jetStreamFault func(*jsbed.Cluster, *nats.Conn)

func jetStreamScenarios() []scenario {
	roll := func(cluster *jsbed.Cluster, _ *nats.Conn) { cluster.Roll() }
	return []scenario{
		jetStreamScenario("JetStream through a roll", roll, false),
		jetStreamScenario("JetStream through a kill", killConnectedNode, false),
		jetStreamScenario("JetStream through a kill, tuned settings", killConnectedNode, true),
	}
}

func killConnectedNode(cluster *jsbed.Cluster, nc *nats.Conn) {
	victim := cluster.Nodes()[0]
	if nc != nil {
		victim = cluster.NodeOf(nc)
	}
	cluster.MoveLeadersFrom(victim)
	time.Sleep(settleTime)
	cluster.Kill(victim)
}

func jetStreamScenario(name string, fault jetStreamFault, tunedApp bool) scenario {
	var figures []figure
	for _, group := range stallGroups {
		figures = append(figures, figure{unit: group + " stall ms"})
	}
	figures = append(figures,
		figure{unit: "slowest delivery ms"}, figure{unit: "messages missed"}, figure{unit: "messages repeated"},
		figure{unit: "reader errors"}, figure{unit: "writer stall ms"}, figure{unit: "writes failed"})

	measure := func(t *testing.T, c contender, _ int) []float64 {
		pools := &feed{}
		cluster := jsbed.StartCluster(t, jsbed.ClusterConfig{OnList: func(urls []string) { pools.set(t, urls) }})
		// The report has the errors, and nats.go would print each.
		quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
		var nc, exposed *nats.Conn
		if c.name == control.name {
			nc = cluster.ConnectHidden(quiet)
		} else {
			to := target{urls: cluster.URLs(), backend: cluster.Backend()}
			if c.kind == kindTuned {
				to.feed = pools
			}
			nc = c.connect(t, to, quiet).Conn
			exposed = nc
		}
		feeder := jsbed.StartFeed(t, cluster.ConnectHidden(), jsbed.DefaultInterval)
		app := feeder.StartApp(t, nc, jsbed.AppConfig{Name: "bench", Tuned: tunedApp})
		fault(cluster, exposed)
		// Only messages from after the fault can show that a reader has stopped.
		time.Sleep(settleTime)
		report := app.Finish(catchUpLimit)
		t.Logf("\n%v", report)
		return jetStreamSamples(report)
	}
	return scenario{
		name: name, figures: figures, variants: []contender{seamless, control}, turns: 5,
		start: func(*testing.T) trial { return measure },
	}
}

func jetStreamSamples(report jsbed.Report) []float64 {
	stalls := make([]float64, len(stallGroups))
	var (
		delay, writerStall             time.Duration
		missed, repeated, errs, failed int
	)
	for _, r := range report.Readers {
		group := slices.IndexFunc(stallGroups, func(prefix string) bool { return strings.HasPrefix(r.Name, prefix) })
		stalls[group] = max(stalls[group], millis(r.Stall))
		delay = max(delay, r.Delay)
		missed += r.Missed
		repeated += r.Repeated
		errs += total(r.Errors)
	}
	errs += total(report.ConnErrors) // which is where a KV watcher's errors go
	for _, w := range report.Writers {
		writerStall = max(writerStall, w.Stall)
		failed += w.Failed
	}
	return append(stalls, millis(delay), float64(missed), float64(repeated), float64(errs), millis(writerStall), float64(failed))
}

func total(counts map[string]int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}
