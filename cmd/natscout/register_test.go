package main

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

// awaitStates waits until register has reported as many states as want, and
// compares them.
func awaitStates(t *testing.T, register *running, want ...string) {
	t.Helper()
	var states []string
	testbed.Eventually(t, func() bool {
		states = nil
		for line := range strings.Lines(register.stderr.String()) {
			states = append(states, strings.Fields(line)[1])
		}
		return len(states) >= len(want)
	}, "want %s", want)
	require.Equal(t, want, states)
}

func TestRegisterFollowsTheServer(t *testing.T) {
	for name, registry := range map[string]func(*testing.T) string{
		"etcd":   func(t *testing.T) string { return "etcd://" + etcdbed.Start(t).Endpoint() + "/nats" },
		"consul": func(t *testing.T) string { return "consul://" + consulbed.Start(t).Addr() + "/nats" },
	} {
		t.Run(name, func(t *testing.T) {
			source := registry(t)
			listed := func() []listedServer { return decodeListing(t, run(t, "list", "--json", source)).Servers }
			awaitListed := func(n int, draining bool) {
				t.Helper()
				testbed.Eventually(t, func() bool {
					servers := listed()
					return len(servers) == n && (n == 0 || servers[0].Draining == draining)
				})
			}
			srv := testbed.StartServer(t, testbed.UserPassword("me", "hunter2"), func(o *server.Options) {
				o.LameDuckGracePeriod = time.Minute
			})
			register := startEnv(t, []string{"NATS_USER=me", "NATS_PASSWORD=hunter2"}, "register", source,
				"--url", "127.0.0.1:1", "--check-url", srv.URL(), "--name", "n1", "--zone", "z", "--priority", "2",
				"--weight", "3", "--profile", "p", "--label", "rack=7,8", "--id", "first")

			awaitListed(1, false)
			got := listed()[0]
			assert.Equal(t, listedServer{
				URL: "nats://127.0.0.1:1", Name: "n1", Zone: "z", Priority: 2, Weight: 3, Profile: "p",
				Labels: map[string]string{"rack": "7,8"}, Source: got.Source,
			}, got)

			srv.LameDuck()
			awaitListed(1, true)
			srv.Stop()
			awaitListed(0, false)
			srv.Restart()
			awaitListed(1, false)
			awaitStates(t, register, "listed", "draining", "withdrawn", "listed")

			end := register.terminate()
			assert.Equal(t, exitOK, end.code)
			assert.Empty(t, end.stdout)
			assert.NotContains(t, end.stderr, "hunter2")
			awaitListed(0, false)
		})
	}
}

func TestRegisterDrainsUntilTheMonitorPortCloses(t *testing.T) {
	srv := testbed.StartServer(t, func(o *server.Options) { o.LameDuckGracePeriod = time.Minute })
	// The peer stands in for the monitoring port of a server with other clients left.
	monitor := testbed.StartSilent(t)
	register := start(t, "register", "etcd://"+etcdbed.Start(t).Endpoint()+"/nats",
		"--url", srv.URL(), "--monitor", monitor.HostPort())
	awaitStates(t, register, "listed")

	srv.LameDuck()
	awaitStates(t, register, "listed", "draining")
	srv.Stop()
	testbed.Eventually(t, func() bool { return monitor.Accepted() >= 2 })
	awaitStates(t, register, "listed", "draining")
	monitor.Close()
	awaitStates(t, register, "listed", "draining", "withdrawn")
}

func TestRegisterWithdrawsAFrozenServer(t *testing.T) {
	proxy := testbed.StartProxy(t, testbed.StartServer(t).URL())
	register := start(t, "register", "etcd://"+etcdbed.Start(t).Endpoint()+"/nats", "--url", proxy.URL(), "--ttl=3s")
	awaitStates(t, register, "listed")
	proxy.Freeze()
	awaitStates(t, register, "listed", "withdrawn")
	proxy.Thaw()
	awaitStates(t, register, "listed", "withdrawn", "listed")
}

func TestRegisterVerifiesTheAdvertisedName(t *testing.T) {
	ca := testbed.NewCA(t)
	cert, key := ca.IssueFiles()
	srv := testbed.StartServer(t, testbed.TLSFirst(ca.MutualConfig("n1.test")))
	args := []string{
		"register", "etcd://" + etcdbed.Start(t).Endpoint() + "/nats", "--check-url", srv.HostPort(),
		"--tlsfirst", "--tlsca", ca.File(), "--tlscert", cert, "--tlskey", key,
	}
	awaitStates(t, start(t, append(args, "--url", "tls://n1.test")...), "listed")

	other := start(t, append(args, "--url", "tls://n2.test")...)
	awaitStates(t, other, "withdrawn")
	assert.Contains(t, other.stderr.String(), "n1.test")
}

func TestRegisterEndsOnAWrongLogin(t *testing.T) {
	srv := testbed.StartServer(t, testbed.Token("right"))
	got := run(t, "register", "etcd://"+etcdbed.Start(t).Endpoint()+"/nats", "--url", srv.URL(), "--token", "hunter2")
	assert.Equal(t, exitFailure, got.code)
	assert.Contains(t, got.stderr, "refuses the login")
	assert.NotContains(t, got.stderr, "listed")
	assert.NotContains(t, got.stderr, "hunter2")
}

func TestRegisterWaitsForItsRegistry(t *testing.T) {
	consul := consulbed.Start(t)
	consul.Stop()
	register := start(t, "register", "consul://"+consul.Addr()+"/nats", "--url", testbed.StartServer(t).URL())
	awaitStates(t, register, "retrying")
	consul.Restart()
	awaitStates(t, register, "retrying", "listed")
}

func TestRegisterEscapesWhatAServerSays(t *testing.T) {
	peer := testbed.StartPeer(t, func(conn net.Conn) {
		_, _ = conn.Write([]byte("INFO {}\r\n-ERR 'no \x1b[2J\u009b hunter2'\r\n"))
	})
	register := start(t, "register", "etcd://"+etcdbed.Start(t).Endpoint()+"/nats", "--url", peer.URL(), "--token", "hunter2")
	awaitStates(t, register, "withdrawn")
	got := register.terminate()
	assert.Contains(t, got.stderr, `\x1b[2J`)
	assert.NotContains(t, got.stderr, "hunter2")
	assertTerminalSafe(t, got.stderr)
}
