package cluster

import (
	"fmt"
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

	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/procbed"
)

func createStream(tb testing.TB, nc *nats.Conn, name string, replicas int) jetstream.Stream {
	tb.Helper()
	js, err := jetstream.New(nc)
	require.NoError(tb, err)
	// A new meta leader places no replica on a server until that one has reported its capacity.
	var stream jetstream.Stream
	require.EventuallyWithT(tb, func(t *assert.CollectT) {
		stream, err = js.CreateStream(tb.Context(), jetstream.StreamConfig{Name: name, Replicas: replicas})
		assert.NoError(t, err)
	}, testbed.Patience, 50*time.Millisecond)
	return stream
}

func eachVersion(t *testing.T, test func(*testing.T, procbed.Version)) {
	for _, version := range procbed.Versions {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

func TestVerdictsThroughARestart(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version procbed.Version) {
		bed := procbed.Start(t, procbed.Config{Version: version})
		nc := bed.Connect(procbed.AppLogin())
		three := createStream(t, nc, "THREE", 3)
		holder := createStream(t, nc, "ONE", 1).CachedInfo().Cluster.Leader
		_, err := three.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "durable"})
		require.NoError(t, err)
		_, err = three.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Name: "watcher", InactiveThreshold: 10 * testbed.Patience})
		require.NoError(t, err)
		_, err = nc.Request("THREE", nil, testbed.Patience)
		require.NoError(t, err)
		nc.Close()

		var others []string
		for _, s := range bed.Servers() {
			if s.Name() != holder {
				others = append(others, s.Name())
			}
		}
		c := connect(t, static.New(bed.URLs()...))
		whole := func(t *assert.CollectT, state State) {
			assert.Equal(t, []string{"would take offline the only replica of stream APP/ONE"}, state.MayGo(holder).Reasons())
			assert.Empty(t, state.MayGo(others[0]).Reasons())
			assert.Empty(t, state.MayGo(others[1]).Reasons())
		}
		state := await(t, c, whole)
		assert.Equal(t, "the meta group, stream APP/ONE, stream APP/THREE, consumer APP/THREE/durable, consumer APP/THREE/watcher", Names(state.Groups))
		assert.True(t, strings.HasPrefix(serverOf(t, state, holder).Version, string(version)))

		const replicated = "the meta group, stream APP/THREE, consumer APP/THREE/durable"
		bed.Server(others[0]).Kill()
		state, err = connect(t, static.New(bed.Server(holder).URL())).Read(t.Context())
		require.NoError(t, err)
		assert.False(t, serverOf(t, state, others[0]).Answers(), "only its peers expect it")
		assert.Equal(t, replicated, Names(state.MayGo(others[1]).NoQuorum), "the first reading after the kill")
		await(t, c, func(t *assert.CollectT, state State) {
			assert.Equal(t, replicated, Names(state.Behind(others[0])))
		})

		bed.Server(others[0]).Start()
		await(t, c, whole)
	})
}

func TestALameDuckIsNoticed(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version procbed.Version) {
		slow := func(string) string { return "lame_duck_duration: 600s\nlame_duck_grace_period: 300s" }
		bed := procbed.Start(t, procbed.Config{Version: version, Extra: slow})
		duck := bed.Server("n3")
		plainClient(t, duck.URL(), procbed.AppLogin()) // It keeps the server from stopping.
		require.NoError(t, duck.Process().Signal(syscall.SIGUSR2))
		defer duck.Kill()
		// Until then it would take the login below, and 2.10 would answer nothing after that.
		testbed.Eventually(t, func() bool { return strings.Contains(duck.Process().Output(), "Entering lame duck mode") })

		c := connect(t, static.New(bed.URLs()...))
		c.timeout = time.Hour // A reading that waits for the lame duck fails the test.
		state := await(t, c, func(t *assert.CollectT, state State) {
			// In lame duck mode 2.10 stops answering the system account.
			n3 := serverOf(t, state, "n3")
			assert.Equal(t, version != procbed.Oldest, n3.Answers())
			assert.True(t, n3.LameDuck)
		})
		assert.Len(t, state.Servers, 3)
		assert.False(t, serverOf(t, state, "n1").LameDuck)
		assert.False(t, state.Current("n3"))
		assert.Equal(t, "the meta group", Names(state.MayGo("n1").NoQuorum))
	})
}

func TestADeadServerIsListedOnce(t *testing.T) {
	t.Parallel()
	bed := procbed.Start(t, procbed.Config{Size: 5})
	urls, leader := bed.URLs(), bed.AwaitReady()
	followers := slices.DeleteFunc(bed.Servers(), func(s *procbed.Server) bool { return s == leader })
	labels := []string{leader.Name(), followers[2].Name(), followers[3].Name()}
	first, second := followers[0], followers[1]

	first.Kill()
	state := awaitServers(t, connect(t, static.New(urls...)), append(labels, "-"+first.Name(), second.Name())...)
	assert.Equal(t, first.URL(), serverOf(t, state, first.Name()).URL)
	// A list that leaves servers out may have left out the dead one.
	other := testbed.DeadURL(t)
	awaitServers(t, connect(t, static.New(leader.URL(), other)), append(labels, "-"+first.Name(), second.Name(), "-"+other)...)

	second.Kill()
	state = awaitServers(t, connect(t, static.New(urls...)), append(labels, "-"+first.Name(), "-"+second.Name())...)
	assert.Contains(t, serverOf(t, state, second.Name()).Problem, second.URL())
}

func TestEveryPageOfAccountsIsRead(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version procbed.Version) {
		const n = 2*accountsPerPage + 3
		accounts := fmt.Sprintf("%s { users: [{user: %q, password: %q}] }\n", procbed.SystemAccount, procbed.SystemUser, procbed.SystemPassword)
		for i := range n {
			accounts += fmt.Sprintf("A%d { jetstream: enabled, users: [{user: u%[1]d, password: p}] }\n", i)
		}
		bed := procbed.Start(t, procbed.Config{Version: version, Extra: func(string) string { return "accounts {\n" + accounts + "}" }})
		for i := range n {
			nc := bed.Connect(nats.UserInfo(fmt.Sprint("u", i), "p"))
			createStream(t, nc, "S", 1)
			nc.Close()
		}
		state, err := connect(t, static.New(bed.URLs()...)).Read(t.Context())
		require.NoError(t, err)
		assert.Len(t, state.Groups, 1+n)
	})
}

func TestAServerOutsideAClusterHoldsItsStreamsAlone(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t, testbed.Name("n1"), withSystem(t), testbed.JetStream(t))
	createStream(t, plainClient(t, s.URL()), "S", 1)
	state := awaitServers(t, connect(t, static.New(s.URL())), "n1")
	assert.True(t, state.Current("n1"))
	assert.Equal(t, []string{"would take offline the only replica of stream $G/S", "would leave its clients no other server"}, state.MayGo("n1").Reasons())
}

func TestAReplicaIsNotCurrentUntilItHasTheMessages(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version procbed.Version) {
		const n = 20_000
		bed := procbed.Start(t, procbed.Config{Version: version})
		nc := plainClient(t, bed.Server("n1").URL(), procbed.AppLogin())
		createStream(t, nc, "S", 3)
		c := connect(t, static.New(bed.Server("n1").URL()))
		bed.Server("n3").Stop()
		await(t, c, func(t *assert.CollectT, state State) {
			require.Len(t, state.Groups, 2)
			assert.Contains(t, []string{"n1", "n2"}, state.Groups[1].Leader)
		})
		payload := make([]byte, 1024)
		for i := 1; i <= n; i++ {
			if i%1000 != 0 {
				require.NoError(t, nc.Publish("S", payload))
				continue
			}
			_, err := nc.Request("S", payload, testbed.Patience)
			require.NoError(t, err)
		}

		bed.Server("n3").Start()
		state := await(t, c, func(t *assert.CollectT, state State) { assert.True(t, state.Current("n3")) })
		var jsz struct{ Messages int }
		require.NoError(t, c.Ask(t.Context(), serverOf(t, state, "n3").ID, "JSZ", nil, &jsz))
		assert.Equal(t, n, jsz.Messages)
	})
}

func TestASuperclusterHasOneMetaGroup(t *testing.T) {
	t.Parallel()
	address := func() string { return strings.TrimPrefix(testbed.DeadURL(t), "nats://") }
	routes, gateways := [4]string{}, [4]string{}
	for i := range routes {
		routes[i], gateways[i] = address(), address()
	}
	var nodes []*testbed.Server
	for i, cluster := range []string{"east", "east", "west", "west"} {
		join := func(o *server.Options) {
			require.NoError(t, o.ProcessConfigString(fmt.Sprintf(`
				cluster { name: %s, listen: %q, routes: ["nats://%s"] }
				gateway { name: %[1]s, listen: %[4]q, gateways: [
					{name: east, urls: ["nats://%s", "nats://%s"]}, {name: west, urls: ["nats://%s", "nats://%s"]}] }`,
				cluster, routes[i], routes[i^1], gateways[i], gateways[0], gateways[1], gateways[2], gateways[3])))
		}
		nodes = append(nodes, testbed.StartServer(t, testbed.Name(fmt.Sprint("n", i+1)), withSystem(t), testbed.JetStream(t), join))
	}
	c := connect(t, static.New(nodes[0].URL()))
	await(t, c, func(t *assert.CollectT, state State) {
		meta, _ := state.Meta()
		assert.Len(t, meta.Replicas, 4)
		assert.Empty(t, state.MayGo("n1").Reasons())
	})

	nodes[3].Stop()
	state := awaitServers(t, c, "n1", "n2", "n3", "-n4")
	assert.Equal(t, []string{"would lose the quorum of the meta group"}, state.MayGo("n1").Reasons())
}
