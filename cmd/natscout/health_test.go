package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/cmd/natscout/internal/doctor"
	"github.com/natscout/natscout/natscouttest"
)

func TestRelayedClientLeavesAServerThatIsCutOff(t *testing.T) {
	leaves := func(t *testing.T, d *running, nc *nats.Conn, cluster *natscouttest.Cluster) {
		d.awaitPage("/metrics", http.StatusOK, `natscout_unhealthy\{check="majority"\} 0`)
		require.Equal(t, "n1", nc.ConnectedServerName())
		cluster.Server("n1").CutOff()
		d.awaitPage("/metrics", http.StatusOK, `natscout_moves_total\{reason="unhealthy".*\} 1`)
		awaitAnswer(t, nc, cluster.Server("n3"))
		assert.Zero(t, nc.Stats().Reconnects)
		d.stderr.await(t, "health check fails")
	}
	t.Run("flags", func(t *testing.T) {
		t.Parallel()
		cluster := natscouttest.NewCluster(t, natscouttest.Config{})
		d := start(t, "relay", "--listen", "0", "--http", "0", "--selector", "ordered", "--move-window", "1ms",
			"--health", "Majority", "--health-every", "50ms", cluster.URL())
		leaves(t, d, daemonClient(t, d.loggedURL("relay is listening")), cluster)
	})
	t.Run("a reloaded file", func(t *testing.T) {
		t.Parallel()
		cluster := natscouttest.NewCluster(t, natscouttest.Config{})
		const format = `relay { listen: ":0", sources: %q, selector: ordered, max_parallel: 1, move_window: "1ms", %s }`
		file := writeConf(t, format, cluster.URL(), "")
		d := start(t, "relay", "-c", file, "--http", "0")
		nc := daemonClient(t, d.loggedURL("relay is listening"))
		require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, format, cluster.URL(), `health: majority, health_every: "50ms"`), 0o600))
		require.NoError(t, d.Signal(syscall.SIGHUP))
		leaves(t, d, nc, cluster)
	})
}

func TestRelayFlagsNameEachCheckOnce(t *testing.T) {
	a := &app{getenv: func(string) string { return "" }}
	cmd := new(cobra.Command)
	flags := a.addRelayFlags(cmd)
	require.NoError(t, cmd.ParseFlags([]string{"--health", "majority,jetstream", "--health", "MAJORITY", "--timeout", "1s"}))
	c, opened, err := a.relayFromFlags(flags, []string{"nats://127.0.0.1:1"})
	require.NoError(t, err)
	defer opened.close()
	assert.Len(t, c.Upstream.Health, 2)
}

func TestDoctorShowsASplitAndTheFilesChecks(t *testing.T) {
	cluster := natscouttest.NewCluster(t, natscouttest.Config{})
	n := cluster.Servers()
	file := writeConf(t, `relay { sources: %q, health: majority }`, cluster.URL())
	_, prose := runDoctor(t, exitOK, "-c", file)
	assert.Equal(t, 3, strings.Count(prose, "health majority ok"))

	n[1].CutOff()
	report, prose := runDoctor(t, exitFailure, "-c", file)
	assert.Equal(t, doctor.SplitCluster, report.Findings[0].Code)
	assert.Equal(t, []string{n[0].URL(), n[2].URL()}, report.Servers[1].CannotReach)
	assert.Equal(t, doctor.CheckFailed, report.Servers[1].Health[0].Result)
	assert.Equal(t, doctor.CheckPassed, report.Servers[0].Health[0].Result)
	assert.Contains(t, prose, "health majority FAILED split cannot reach "+n[0].URL())
	assert.Contains(t, prose, "Check the routes of n2 at "+n[1].URL()+":")
}
