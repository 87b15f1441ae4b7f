package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/cmd/natscout/internal/roll"
	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/internal/testbed/procbed"
	"github.com/natscout/natscout/natsconn"
)

func TestDrainEmptiesAServer(t *testing.T) {
	t.Parallel()
	for _, version := range procbed.Versions {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			b := newRollBed(t, procbed.Config{Version: version, Extra: func(name string) string { return "server_tags: [" + name + "]" }})
			target := b.AwaitReady()
			name := target.Name()
			cfg := b.config()
			cfg.Backends = []discovery.Backend{static.New(target.URL())}
			scout, plain := b.scout(cfg), b.plain(target.URL(), nats.Name("billing"))

			// The tag places the stream, and then must not hold it there.
			js, single := streamOf(t, scout, jetstream.StreamConfig{Name: "single", Placement: &jetstream.Placement{Tags: []string{name}}})
			_, err := js.Publish(t.Context(), "single", []byte("kept"))
			require.NoError(t, err)
			_, err = js.UpdateStream(t.Context(), jetstream.StreamConfig{Name: "single"})
			require.NoError(t, err)
			_, triple := streamOf(t, scout, jetstream.StreamConfig{Name: "triple", Replicas: 3})
			for _, s := range []jetstream.Stream{single, triple} {
				_, err = s.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "worker"})
				require.NoError(t, err)
			}
			for kind, subject := range map[cluster.Kind]string{
				cluster.KindStream: "STREAM.LEADER.STEPDOWN.triple", cluster.KindConsumer: "CONSUMER.LEADER.STEPDOWN.triple.worker",
			} {
				testbed.Eventually(t, func() bool {
					for _, g := range b.settle().Led(name) {
						if g.Stream == "triple" && g.Kind == kind {
							return true
						}
					}
					_, _ = scout.Request("$JS.API."+subject, nil, time.Second)
					return false
				})
			}

			r := b.run("drain", name)
			assert.Equal(t, exitFailure, r.code)
			assert.Contains(t, r.stderr, "the only replica of stream APP/single (--evacuate")
			r = b.run("drain", name, "--force", "--account-user", "app:wrong")
			assert.Equal(t, exitFailure, r.code)
			assert.Contains(t, r.stderr, "login 1 of --account-user: ")
			require.Equal(t, name, scout.ConnectedServerName(), "a refusal changes nothing")

			r = runEnv(t, b.systemEnv(), "drain", name, "--allow-downtime")
			require.Equal(t, exitOK, r.code)
			assert.Regexp(t, `billing \(go [\d.]+\) at 127.0.0.1:\d+, account APP`, r.stdout)
			assert.Contains(t, r.stdout, "for want of a login: stream APP/triple, consumer APP/triple/worker")
			assert.NotEqual(t, name, scout.ConnectedServerName())
			assert.Equal(t, name, plain.ConnectedServerName())

			// The login in a source must not take the place of the account's.
			source := strings.Replace(target.URL(), "//", "//"+procbed.SystemUser+":"+procbed.SystemPassword+"@", 1)
			context := filepath.Join(t.TempDir(), "app.json")
			require.NoError(t, os.WriteFile(context, fmt.Appendf(nil, `{"user":%q,"password":%q}`, procbed.AppUser, procbed.AppPassword), 0o600))
			r = runEnv(t, nil, "drain", name, source, "--evacuate", "--kick", "--account-context", context, "--json")
			require.Equal(t, exitOK, r.code)
			assert.Len(t, ofKind(rollEvents(t, r.stdout), roll.Evacuated), 1)
			state := b.settle()
			assert.Empty(t, state.Led(name))
			assert.True(t, state.MayGo(name).Safe())
			testbed.Eventually(t, func() bool { return plain.IsConnected() && plain.ConnectedServerName() != name })
			assert.True(t, target.Running())

			target.Kill()
			testbed.Eventually(t, func() bool {
				msg, err := single.GetMsg(t.Context(), 1)
				return err == nil && string(msg.Data) == "kept"
			})
			other := b.Server(scout.ConnectedServerName()).Name()
			assert.Contains(t, b.run("drain", other, "--allow-downtime").stderr, "would lose the quorum of the meta group, stream APP/triple")
		})
	}
}

func TestDrainKeepsToItsRateAndNamesWhatIsLeft(t *testing.T) {
	// As in a preStop hook, the command knows no other server.
	first := testbed.StartCluster(t, 2, withSystemUser(t), testbed.NoAdvertise()).Servers()[0]
	const clients, perSecond = 6, 5
	told := make(chan time.Time, 2*clients)
	for range clients {
		nc, err := nats.Connect(first.URL(), nats.LameDuckModeHandler(func(*nats.Conn) { told <- time.Now() }))
		require.NoError(t, err)
		t.Cleanup(nc.Close)
	}
	stuck, err := natsconn.Connect(t.Context(), failover.Config{
		Backends: []discovery.Backend{static.New(first.URL())},
	}, nats.Name("knows\nno other"))
	require.NoError(t, err)
	defer stuck.Close()

	began := time.Now()
	r := runEnv(t, adminEnv, "drain", "n1", first.URL(), "--timeout", "6s", "--rate", strconv.Itoa(perSecond))
	assert.Equal(t, exitFailure, r.code)
	assert.Contains(t, r.stderr, `n1 is not drained (timed out after 6s): n1 still has 1 client: knows\nno other (go, 127.0.0.1:`)
	for n := range clients {
		assert.GreaterOrEqual(t, testbed.Receive(t, told).Sub(began), time.Duration(n)*time.Second/perSecond)
	}
	assert.Empty(t, told, "each is told once")

	stuck.Close()
	assert.Equal(t, exitOK, runEnv(t, adminEnv, "drain", first.URL(), first.URL()).code)
	assert.Contains(t, runEnv(t, adminEnv, "drain", first.HostPort(), first.URL()).stdout, "n1 gave up")
	r = runEnv(t, adminEnv, "drain", "n3", first.URL())
	assert.Equal(t, exitUsage, r.code)
	assert.Contains(t, r.stderr, `"n3": no such server: the servers are n1, n2`)
}

func TestTheMarkOfADrainLastsUntilACancelOrARestart(t *testing.T) {
	servers := testbed.StartCluster(t, 2, withSystemUser(t)).Servers()
	source := "etcd://" + etcdbed.Start(t).Endpoint() + "/nats"
	for _, s := range servers {
		start(t, "register", source, "--url", s.URL(), "--name", s.Name()).stderr.await(t, "listed")
	}
	marks := func() int { return strings.Count(run(t, "list", source).stdout, "draining") }
	drain := func(args ...string) result {
		return runEnv(t, adminEnv, slices.Concat([]string{"drain"}, args, []string{source})...)
	}

	assert.Equal(t, 2, strings.Count(runEnv(t, adminEnv, "status", "--json", source).stdout, `"clients": 0,`), "register is no client")
	require.Equal(t, exitOK, drain("n1", "--kick").code)
	assert.Equal(t, 1, marks())
	assert.Contains(t, drain("n2").stderr, "would leave its clients no other server")
	require.Equal(t, exitOK, drain("n1", "--cancel").code)
	assert.Zero(t, marks())

	require.Equal(t, exitOK, drain("n1").code)
	servers[0].Stop()
	servers[0].Restart()
	testbed.Eventually(t, func() bool {
		listed := run(t, "list", source).stdout
		return strings.Contains(listed, "n1") && !strings.Contains(listed, "draining")
	})
}

func TestTheMarkOnAHandWrittenRecordDoesNotCountAfterARestart(t *testing.T) {
	servers, etcd := testbed.StartCluster(t, 2, withSystemUser(t)).Servers(), etcdbed.Start(t)
	source := "etcd://" + etcd.Endpoint() + "/nats"
	for _, s := range servers {
		etcd.Put("/nats/"+s.Name(), s.URL())
	}
	require.Equal(t, exitOK, runEnv(t, adminEnv, "drain", "n1", source).code)
	require.Equal(t, exitFailure, runEnv(t, adminEnv, "status", "--for", "n2", source).code)

	servers[0].Stop()
	servers[0].Restart()
	var status result
	testbed.Eventually(t, func() bool {
		status = runEnv(t, adminEnv, "status", source)
		return status.code == exitOK
	})
	assert.Contains(t, status.stdout, "n1 has restarted since its drain")

	require.Equal(t, exitOK, runEnv(t, adminEnv, "drain", "n2", source).code)
	assert.Equal(t, servers[0].URL()+"\n", run(t, "list", "--urls", source).stdout)
}

func TestEachRecordOfAServerIsMarked(t *testing.T) {
	servers, etcd := testbed.StartCluster(t, 2, withSystemUser(t), testbed.WebSocket(t)).Servers(), etcdbed.Start(t)
	source := "etcd://" + etcd.Endpoint() + "/nats"
	for _, s := range servers {
		etcd.Put("/nats/"+s.Name(), s.URL())
		etcd.Put("/nats/ws-"+s.Name(), s.WebSocketURL())
	}
	marks := func() int { return strings.Count(run(t, "list", source).stdout, "draining") }
	require.Equal(t, exitOK, runEnv(t, adminEnv, "drain", "n1", source).code)
	assert.Equal(t, 2, marks())
	require.Equal(t, exitOK, runEnv(t, adminEnv, "drain", "n1", "--cancel", source).code)
	assert.Zero(t, marks())
}

func TestALoadBalancersRecordIsNotMarked(t *testing.T) {
	servers, etcd := testbed.StartCluster(t, 2, withSystemUser(t)).Servers(), etcdbed.Start(t)
	source := "etcd://" + etcd.Endpoint() + "/nats"
	balancer := testbed.StartProxy(t, servers[0].HostPort())
	etcd.Put("/nats/balancer", balancer.URL())
	require.Equal(t, exitOK, runEnv(t, adminEnv, "drain", "n1", source).code)
	assert.Equal(t, balancer.URL()+"\n", run(t, "list", "--urls", source).stdout)

	// The servers' own records have another host, which sorts after the balancer's.
	for _, s := range servers {
		etcd.Put("/nats/"+s.Name(), fmt.Sprintf(`{"url":%q,"name":%q}`, byHostName(s), s.Name()))
	}
	require.Equal(t, exitOK, runEnv(t, adminEnv, "drain", "n1", source).code)
	assert.ElementsMatch(t, []string{balancer.URL(), byHostName(servers[1])}, strings.FieldsFunc(run(t, "list", "--urls", source).stdout,
		func(r rune) bool { return r == ',' || r == '\n' }))
}

func TestARecordIsMarkedThoughNotEveryServerHasOne(t *testing.T) {
	servers, etcd := testbed.StartCluster(t, 3, withSystemUser(t)).Servers(), etcdbed.Start(t)
	source := "etcd://" + etcd.Endpoint() + "/nats"
	for _, s := range servers[:2] {
		etcd.Put("/nats/"+s.Name(), byHostName(s))
	}
	require.Equal(t, exitOK, runEnv(t, adminEnv, "drain", "n1", source).code)
	assert.Equal(t, byHostName(servers[1])+"\n", run(t, "list", "--urls", source).stdout)
}

// byHostName returns a URL of s that s does not give as its own.
func byHostName(s *testbed.Server) string {
	return strings.Replace(s.URL(), "127.0.0.1", "localhost", 1)
}

func TestCancelSaysThatARecordIsDrainingByItself(t *testing.T) {
	server, etcd := testbed.StartServer(t, withSystemUser(t), testbed.Name("n1")), etcdbed.Start(t)
	etcd.Put("/nats/n1", fmt.Sprintf(`{"url":%q,"draining":true}`, server.URL()))
	r := runEnv(t, adminEnv, "drain", "n1", "--cancel", "etcd://"+etcd.Endpoint()+"/nats")
	assert.Equal(t, exitFailure, r.code)
	assert.Contains(t, r.stderr, "n1 is still draining")
	assert.Empty(t, r.stdout)
}

func TestAnInterruptedEvacuationCanBeRunAgain(t *testing.T) {
	t.Parallel()
	movingOrMoved := regexp.MustCompile(`n\d is moving|no longer holds`)
	for _, version := range procbed.Versions {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			const messages = 200
			b := newRollBed(t, procbed.Config{Version: version})
			js, stream := streamOf(t, b.scout(b.config()), jetstream.StreamConfig{Name: "single"})
			for range messages {
				_, err := js.Publish(t.Context(), "single", make([]byte, 64<<10))
				require.NoError(t, err)
			}
			name := stream.CachedInfo().Cluster.Leader
			b.settle()

			interruptDrain := func() {
				r := b.start("drain", name, "--evacuate", "--json")
				testbed.Eventually(t, func() bool { return movingOrMoved.MatchString(r.stdout.String()) })
				_ = r.Signal(syscall.SIGINT) // It may have finished.
				r.wait()
			}

			interruptDrain()
			b.succeed("drain", name, "--evacuate")
			info, err := stream.Info(t.Context())
			require.NoError(t, err)
			assert.NotEqual(t, name, info.Cluster.Leader)
			assert.Empty(t, info.Cluster.Replicas)
			assert.EqualValues(t, messages, info.State.Msgs)

			name = info.Cluster.Leader
			interruptDrain()
			assert.Contains(t, b.run("roll", "--dry-run", "--timeout", "1m").stderr, "would take offline the only replica of stream APP/single")
		})
	}
}

func TestEvacuationMovesALoneConsumerOrSaysWhatToDo(t *testing.T) {
	t.Parallel()
	for _, version := range procbed.Versions {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			conf := documentedPermissions(t) + restrictedUsers
			b := newRollBed(t, procbed.Config{Version: version, Extra: func(string) string { return conf }})
			js, stream := streamOf(t, b.scout(b.config()), jetstream.StreamConfig{Name: "triple", Replicas: 3})
			lone, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "lone", Replicas: 1})
			require.NoError(t, err)
			for _, data := range []string{"first", "second"} {
				_, err = js.Publish(t.Context(), "triple", []byte(data))
				require.NoError(t, err)
			}
			msg, err := lone.Next()
			require.NoError(t, err)
			require.NoError(t, msg.DoubleAck(t.Context()))
			name := lone.CachedInfo().Cluster.Leader
			b.settle()

			const refusal = `(?s)only replica of consumer APP/triple/lone \(--evacuate .*--account-creds.*Nothing has been changed`
			assert.Regexp(t, refusal, runEnv(t, b.systemEnv(), "drain", name, "--evacuate").stderr)
			r := b.run("drain", name, "--evacuate", "--account-user", "leaders:secret", "--timeout", "1m")
			if version == procbed.Oldest {
				assert.Regexp(t, refusal, r.stderr)
				return
			}
			require.Equal(t, exitOK, r.code)
			assert.Contains(t, r.stdout, "no longer holds consumer APP/triple/lone")
			b.Server(name).Stop()
			testbed.Eventually(t, func() bool {
				msg, err = lone.Next(jetstream.FetchMaxWait(time.Second))
				return err == nil
			})
			assert.Equal(t, "second", string(msg.Data()))
		})
	}
}
