package bench

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/natscouttest"
)

// catchUpLimit is past the 30 s after which nats.go and the server, on their
// defaults, make up for a lost pull request or delivery.
const catchUpLimit = 45 * time.Second

// control is nats.go on a node that never restarts.
var control = contender{name: "the control in natscout's place", kind: kindStock}

// stallGroups are the readers that share a row, by how their names begin.
var stallGroups = []string{"ordered", "durable", "KV watcher", "object read", "service"}

// jetStreamFault strikes a cluster. The connection is nil for the control.
type jetStreamFault func(*testing.T, *deployment, *nats.Conn)

func jetStreamScenarios() []scenario {
	roll := func(t *testing.T, d *deployment, _ *nats.Conn) {
		for _, node := range d.Servers() {
			d.restart(t, node)
		}
	}
	return []scenario{
		jetStreamScenario("JetStream through a roll", roll, false),
		jetStreamScenario("JetStream through a kill", killConnectedNode, false),
		jetStreamScenario("JetStream through a kill, tuned settings", killConnectedNode, true),
	}
}

func killConnectedNode(t *testing.T, d *deployment, nc *nats.Conn) {
	victim := slices.DeleteFunc(d.Servers(), leadsMetaGroup)[0]
	if nc != nil {
		victim = nodeOf(t, d.Cluster, nc)
	}
	testbed.Eventually(t, func() bool { return stepDown(victim.Embedded()) }, "%s is still a leader", victim.Name())
	time.Sleep(settleTime)
	victim.Kill()
}

func leadsMetaGroup(node *natscouttest.Server) bool { return node.Embedded().JetStreamIsLeader() }

// stepDown asks s to give up each replicated stream and consumer that it leads, and
// reports whether other nodes lead them all. A step that fails is taken on the next call.
func stepDown(s *server.Server) (done bool) {
	done = true
	info, _ := s.Jsz(&server.JSzOptions{Accounts: true, Streams: true, Consumer: true, Config: true}) // only a filter can fail
	ledElsewhere := func(group *server.ClusterInfo) bool {
		return group != nil && group.Leader != "" && group.Leader != s.Name()
	}
	for _, account := range info.AccountDetails {
		for _, stream := range account.Streams {
			if !ledElsewhere(stream.Cluster) {
				done, _ = false, s.JetStreamStepdownStream(account.Name, stream.Name)
			}
			for _, consumer := range stream.Consumer {
				if consumer.Config.Replicas != 1 && !ledElsewhere(consumer.Cluster) {
					done, _ = false, s.JetStreamStepdownConsumer(account.Name, stream.Name, consumer.Name)
				}
			}
		}
	}
	return done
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
		d := deploy(t, natscouttest.Config{JetStream: true, Options: testbed.LameDuckGrace(3 * time.Second)})
		// The report has the errors, and nats.go would print each.
		quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
		var nc, exposed *nats.Conn
		if c.name == control.name {
			nc = c.connect(t, at(d.bystander), quiet, nats.NoReconnect()).Conn
		} else {
			// Killing the meta leader would time an election, and chance would say for whom.
			to := d.registry.target(t, c, d.urls())
			testbed.Eventually(t, func() bool {
				conn := c.connect(t, to, quiet)
				if leadsMetaGroup(nodeOf(t, d.Cluster, conn.Conn)) {
					conn.close()
					return false
				}
				nc = conn.Conn
				return true
			}, "the client keeps choosing the meta leader")
			exposed = nc
		}
		feeder := jsbed.StartFeed(t, connectPlain(t, d.bystander), jsbed.DefaultInterval)
		app := feeder.StartApp(t, nc, jsbed.AppConfig{Name: "bench", Tuned: tunedApp})
		fault(t, d, exposed)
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
