package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/cmd/natscout/internal/roll"
	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/internal/testbed/procbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/selector"
)

// wayOn returns the flag with which a stopped roll says to go on.
func wayOn(t *testing.T, r result) string {
	t.Helper()
	require.Equal(t, exitFailure, r.code)
	match := regexp.MustCompile(`with --since (\S+)`).FindStringSubmatch(r.stderr)
	require.NotNil(t, match, r.stderr)
	return "--since=" + match[1]
}

func TestRollStopsWhenAServerDoesNotReturnAndThenGoesOn(t *testing.T) {
	t.Parallel()
	b := newRollBed(t, procbed.Config{Version: procbed.Oldest})
	restart := b.RestartCommand((*procbed.Server).Restart)
	assert.Len(t, ofKind(b.succeed("roll", "--dry-run", "--restart", restart), roll.Step), 3)
	require.Empty(t, b.Restarted())

	r := b.run("roll", "--timeout", "12s", "--restart", b.RestartCommand(func(s *procbed.Server) {
		s.Stop()
		if len(b.Restarted()) == 1 {
			s.Start()
		}
	}))
	since := wayOn(t, r)
	require.Len(t, b.Restarted(), 2)
	first, lost := b.Restarted()[0], b.Restarted()[1]
	assert.Contains(t, r.stderr, lost+" is not back (timed out after 12s)")
	assert.Contains(t, r.stderr, "Done: "+first+".")

	r = b.run("roll", since, "--restart", restart)
	assert.Equal(t, exitFailure, r.code)
	assert.Contains(t, r.stderr, lost+" is away")

	b.Server(lost).Start()
	b.settle()
	assert.Len(t, ofKind(b.succeed("roll", since, "--restart", restart), roll.Skipped), 2)
	assert.ElementsMatch(t, []string{"n1", "n2", "n3"}, b.Restarted())
}

func TestRollTakesNoSecondServerDownThoughTheQuorumCouldSpareIt(t *testing.T) {
	t.Parallel()
	b := newRollBed(t, procbed.Config{Size: 5})
	leader, crashed := b.AwaitReady(), make(chan string, 5)
	r := b.start("roll", "--json", "--restart", b.RestartCommand(func(s *procbed.Server) {
		s.Restart()
		// To crash the meta leader would only add the time of an election.
		victim := slices.DeleteFunc(b.Servers(), func(other *procbed.Server) bool { return other == s || other == leader })[2]
		victim.Kill()
		crashed <- victim.Name()
	}))
	r.stdout.await(t, `"restarted"`)
	r.stdout.await(t, testbed.Receive(t, crashed)+" does not answer")

	require.NoError(t, r.Signal(syscall.SIGINT))
	stopped := r.wait()
	wayOn(t, stopped)
	assert.Contains(t, stopped.stderr, "no server may go (interrupted)")
	assert.Len(t, b.Restarted(), 1)
	events := rollEvents(t, stopped.stdout)
	assert.Len(t, ofKind(events, roll.Drained), 1)
	assert.Equal(t, roll.Stopped, events[len(events)-1].Kind)
	assert.Len(t, events[len(events)-1].Servers, 4)
}

func TestRollDoesNotTakeAnEarlierRestartForThatOfItsCommand(t *testing.T) {
	c := testbed.StartCluster(t, 3, withSystemUser(t))
	cfg := failover.Config{Backends: []discovery.Backend{static.New(c.URLs()...)}}
	system, err := cluster.Connect(t.Context(), cfg, defaultTimeout, nats.UserInfo("admin", "hunter2"))
	require.NoError(t, err)
	defer system.Close()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	o := roll.Operator{
		System: system, Rate: rate.NewLimiter(100, 1), Timeout: testbed.Patience,
		Mark: func(context.Context, cluster.Server, bool) (bool, error) { return false, nil },
		Report: func(e roll.Event) {
			switch {
			case e.Kind == roll.Drained && e.Server == "n1":
				c.Servers()[0].Restart()
			case e.Kind == roll.Restarted, e.Message == "n1 has not stopped yet":
				cancel()
			}
		},
	}
	// The command returns before its server has stopped.
	err = o.Roll(ctx, roll.Config{Restart: func(context.Context, cluster.Server) error { return nil }})
	require.ErrorContains(t, err, "n1 is not back (interrupted): n1 has not stopped yet")
}

func TestRollWaitsForAReplicaThatIsFarBehind(t *testing.T) {
	t.Parallel()
	for _, version := range procbed.Versions {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			const messages = 40_000
			b := newRollBed(t, procbed.Config{Version: version})
			// A replica in memory comes back empty.
			js, stream := streamOf(t, b.scout(b.config()), jetstream.StreamConfig{Name: "large", Replicas: 3, Storage: jetstream.MemoryStorage})
			for n := range messages {
				_, err := js.PublishAsync("large", make([]byte, 1024))
				require.NoError(t, err)
				if n%1000 == 999 {
					testbed.Receive(t, js.PublishAsyncComplete())
				}
			}
			stored := func(name string) uint64 {
				s, _ := b.state().Server(name)
				var jsz server.JSInfo
				assert.NoError(t, b.system.Ask(t.Context(), s.ID, "JSZ", nil, &jsz))
				return jsz.Messages
			}

			events := b.succeed("roll", "--no-even", "--restart", b.RestartCommand(func(s *procbed.Server) {
				for _, done := range b.Restarted() {
					if done != s.Name() {
						assert.EqualValues(t, messages, stored(done), "%s as %s goes", done, s.Name())
					}
				}
				s.Restart()
			}))
			assert.True(t, slices.ContainsFunc(ofKind(events, roll.Waiting), func(e roll.Event) bool {
				return strings.Contains(e.Message, "is behind") && strings.Contains(e.Message, "stream APP/large")
			}), "the replica was never seen behind")
			info, err := stream.Info(t.Context())
			require.NoError(t, err)
			assert.EqualValues(t, messages, info.State.Msgs)
		})
	}
}

func TestRollFollowsServersOntoNewAddresses(t *testing.T) {
	t.Parallel()
	b := newRollBed(t, procbed.Config{})
	before := b.URLs()
	verify := keepTalking(t, b.scout(b.config()), b.scout(b.config()))
	b.succeed("roll", "--restart", b.RestartCommand((*procbed.Server).RestartOnNewPorts))
	verify()
	for _, url := range b.URLs() {
		assert.NotContains(t, before, url)
	}
}

// adminEnv logs in to a cluster that has withSystemUser.
var adminEnv = []string{"PATH=/usr/bin:/bin", "NATS_USER=admin", "NATS_PASSWORD=hunter2"}

func TestTheRestartCommandGetsItsServerOnlyAsData(t *testing.T) {
	const name = "$(touch${IFS}ran);`touch${IFS}ran`'\"\x1b[2J"
	c := testbed.StartCluster(t, 0, withSystemUser(t))
	first := c.Add(testbed.Name(name))
	c.Add(testbed.Name("second"))

	r := startEnv(t, adminEnv, "roll", "nats://admin:hunter2@"+first.HostPort(),
		"--restart", `printf '%s\n' "$NATSCOUT_SERVER_NAME" "$NATSCOUT_SERVER_URL" $# >>seen; echo some output; exit 7`)
	got := r.wait()
	wayOn(t, got)
	assert.Contains(t, got.stderr, "has failed: exit status 7")
	assert.Contains(t, got.stderr, "some output")
	assert.NotContains(t, got.stderr, "marked")
	assert.NotRegexp(t, "\x1b|hunter2", got.stdout+got.stderr)
	seen, err := os.ReadFile(filepath.Join(r.cmd.Dir, "seen"))
	require.NoError(t, err)
	assert.Equal(t, name+"\n"+first.URL()+"\n0\n", string(seen))
	assert.NoFileExists(t, filepath.Join(r.cmd.Dir, "ran"))
}

func TestAnInterruptEndsTheRestartCommandAndTheRollGoesOnAtThatServer(t *testing.T) {
	c, etcd := testbed.StartCluster(t, 2, withSystemUser(t)), etcdbed.Start(t)
	source := "etcd://" + etcd.Endpoint() + "/nats"
	for _, s := range c.Servers() {
		etcd.Put("/nats/"+s.Name(), s.URL())
	}
	// The last process to start says "running", since one that starts after the signal does not get it.
	r := startEnv(t, adminEnv, "roll", source, "--restart", `(trap 'echo told to end; exit' TERM; sh -c 'echo running; exec sleep 60' & wait); :`)
	r.stderr.await(t, "running")
	require.NoError(t, r.Signal(syscall.SIGINT))
	stopped := r.wait()
	assert.Contains(t, stopped.stderr, "told to end")
	assert.Contains(t, stopped.stderr, "the restart command for n1 has not finished: interrupted")
	assert.Contains(t, stopped.stderr, "n1 is left marked as draining")
	assert.Contains(t, runEnv(t, adminEnv, "roll", source, "--restart", "true").stderr, "n1 is draining")

	// The records were written by hand, so only the roll can remove their marks.
	r = startEnv(t, adminEnv, "roll", source, wayOn(t, stopped), "--restart", `echo "restart $NATSCOUT_SERVER_NAME"`)
	for _, s := range c.Servers() {
		r.stderr.await(t, "restart "+s.Name())
		s.Stop()
		s.Restart()
	}
	assert.Equal(t, exitOK, r.wait().code)
	assert.NotContains(t, run(t, "list", source).stdout, "draining")
}

func TestAHangupStopsARollAsAnInterruptDoes(t *testing.T) {
	c := testbed.StartCluster(t, 2, withSystemUser(t))
	// A child inherits a signal that is ignored, as under nohup, but not one that is caught.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGHUP)
	defer signal.Stop(caught)
	r := startEnv(t, adminEnv, "roll", c.URLs()[0], "--restart", "echo running; exec sleep 60")
	r.stderr.await(t, "running")
	require.NoError(t, r.Signal(syscall.SIGHUP))
	stopped := r.wait()
	since := strings.Replace(wayOn(t, stopped), "=", " ", 1)
	assert.Contains(t, stopped.stdout, since, "a terminal that has closed shows only what came before")
}

// Ctrl-C ends the reader of a pipe too, as in natscout roll | tee.
func TestARollOutlivesTheReaderOfItsOutput(t *testing.T) {
	c := testbed.StartCluster(t, 2, withSystemUser(t))
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, reader.Close())
	var stderr strings.Builder
	cmd := command(t, adminEnv, "roll", c.URLs()[0], "--restart", "false")
	cmd.Stdout, cmd.Stderr = writer, &stderr
	require.EqualError(t, cmd.Run(), "exit status 1")
	assert.Contains(t, stderr.String(), "To go on")
}

func TestRollEvensOutWithinTheZoneThatClientsPrefer(t *testing.T) {
	servers := testbed.StartCluster(t, 3, withSystemUser(t)).Servers()
	records := []discovery.Server{{URL: servers[0].URL(), Zone: "west"}, {URL: servers[1].URL(), Zone: "west"}, {URL: servers[2].URL(), Zone: "east"}}
	list, err := json.Marshal(records)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "servers.json")
	require.NoError(t, os.WriteFile(file, list, 0o600))

	// They all begin in the east, as after the restart of the west.
	var backend discoverytest.Backend
	backend.Set(records[2])
	connect := func(s selector.Selector, b discovery.Backend) *natsconn.Conn {
		nc, err := natsconn.Connect(t.Context(), failover.Config{Backends: []discovery.Backend{b}, Selector: s, MoveWindow: quickMoves})
		require.NoError(t, err)
		t.Cleanup(nc.Close)
		return nc
	}
	for range 20 {
		connect(selector.PreferZone("west", nil), &backend)
	}
	pinned := connect(selector.Ordered(), static.Servers(records[2], records[0]))
	backend.Set(records...)

	r := runEnv(t, adminEnv, "roll", "file://"+file, "--since", time.Hour.String(), "--restart", "false", "--json")
	require.Equal(t, exitOK, r.code)
	evened := ofKind(rollEvents(t, r.stdout), roll.Evened)
	require.Len(t, evened, 1)
	testbed.Eventually(t, func() bool {
		return servers[2].NumClients() == 1 && servers[0].NumClients()+servers[1].NumClients() == 20
	}, fmt.Sprint(evened))
	assert.LessOrEqual(t, max(servers[0].NumClients(), servers[1].NumClients()), 12)
	assert.Equal(t, "n3", pinned.ConnectedServerName())
}

func TestDrainAndRollUsage(t *testing.T) {
	for want, args := range map[string][]string{
		"name the server":                  {"drain"},
		"with --restart":                   {"roll"},
		"--since":                          {"roll", "--dry-run", "--since", "yesterday"},
		"--rate must":                      {"drain", "n1", "--rate", "0"},
		"--timeout must":                   {"drain", "n1", "--timeout", "0"},
		"must have the form user:password": {"drain", "n1", "--account-user", "hunter2"},
		"--account-creds must name a file": {"drain", "n1", "--account-creds", "hunter2"},
		"[cancel kick]":                    {"drain", "n1", "--cancel", "--kick"},
	} {
		r := run(t, args...)
		assert.Equal(t, exitUsage, r.code, args)
		assert.Contains(t, r.stderr, want)
		assert.NotContains(t, r.stderr, "hunter2")
	}
}
