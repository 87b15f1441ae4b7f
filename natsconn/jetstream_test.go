package natsconn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/natsconn"
)

// Left alone, a reader notices a lost pull or consumer only by a missed heartbeat,
// and reports that. So the errors show a stall without a clock. The benchmark has
// the times.
func TestJetStreamReadersGoOnThroughARollingRestart(t *testing.T) {
	cluster := jsbed.StartCluster(t, jsbed.ClusterConfig{})
	feed := jsbed.StartFeed(t, cluster.ConnectHidden(), 4*jsbed.DefaultInterval)
	apps := map[string]*jsbed.App{}
	for name, cfg := range map[string]natsconn.Config{"default": {}, "seamless": {Seamless: true}} {
		cfg.Backends = []discovery.Backend{cluster.Backend()}
		c := connect(t, cfg)
		apps[name] = feed.StartApp(t, c.Conn, jsbed.AppConfig{Name: name})
		defer func() { assert.Zero(t, c.Stats().Reconnects) }()
	}
	cluster.Roll()
	for name, app := range apps {
		report := app.Finish(testbed.Patience + 10*time.Second) // That outlasts AckWait.
		t.Logf("%s:\n%s", name, report)
		for _, reader := range report.Readers {
			assert.Zero(t, reader.Missed, reader.Name)
			for text := range reader.Errors {
				assert.NotContains(t, text, "heartbeat", reader.Name)
			}
			if reader.Name == "durable Fetch" {
				assert.Empty(t, reader.Errors)
			}
		}
	}
}
