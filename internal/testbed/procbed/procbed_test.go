package procbed_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/procbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheCurrentVersionIsThatOfGoMod(t *testing.T) {
	assert.True(t, strings.HasPrefix(server.VERSION, string(procbed.Current)+"."), "scripts/programs and Current must follow %s", server.VERSION)
}

func TestAShellCommandRestartsAServerByName(t *testing.T) {
	for _, version := range procbed.Versions {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			c := procbed.Start(t, procbed.Config{Version: version})
			run := func(name string, restart func(*procbed.Server)) error {
				cmd := exec.CommandContext(t.Context(), "sh", "-c", c.RestartCommand(restart))
				cmd.Env = append(cmd.Environ(), "NATSCOUT_SERVER_NAME="+name)
				return cmd.Run()
			}
			nc := c.Connect(procbed.AppLogin())
			assert.Contains(t, nc.ConnectedServerVersion(), string(version)+".")
			js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(2*time.Second))
			require.NoError(t, err)
			testbed.Eventually(t, func() bool {
				stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders", Replicas: 3})
				isBehind := func(peer *jetstream.PeerInfo) bool { return !peer.Current }
				return err == nil && !slices.ContainsFunc(stream.CachedInfo().Cluster.Replicas, isBehind)
			}, "the stream is not on every server")
			nc.Close()

			before, first := c.URLs(), c.Server("n1").Process()
			require.NoError(t, run("n1", (*procbed.Server).Restart))
			assert.Contains(t, first.Output(), "Entering lame duck mode")
			assert.Contains(t, c.Server("n1").Process().Output(), "orders", "the store is kept")
			assert.Equal(t, before, c.URLs())

			require.NoError(t, run("n2", (*procbed.Server).RestartOnNewPorts))
			assert.NotContains(t, before, c.Server("n2").URL())
			assert.True(t, c.AwaitReady().Running())

			require.NoError(t, run("n3", (*procbed.Server).Stop))
			assert.False(t, c.Server("n3").Running())

			require.Error(t, run("n4", (*procbed.Server).Restart))
			assert.Equal(t, []string{"n1", "n2", "n3"}, c.Restarted())
		})
	}
}
