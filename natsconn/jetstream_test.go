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
	for _, app := range apps {
		app.Finish(testbed.Patience + 10*time.Second).RequireNoStall(t) // That outlasts AckWait.
	}
}
