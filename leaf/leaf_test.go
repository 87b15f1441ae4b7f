package leaf_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/leaf"
)

func TestRemotesKeepTheirAccountsBesideANativeOne(t *testing.T) {
	t.Parallel()
	hubs := map[string]*testbed.Server{"A": startHub(t, nil), "B": startHub(t, nil), "NATIVE": startHub(t, nil)}
	accounts := []*server.Account{server.NewAccount("A"), server.NewAccount("B"), server.NewAccount("NATIVE")}
	build := func() *server.Options {
		opts := quiet()
		for _, account := range accounts {
			opts.Accounts = append(opts.Accounts, account)
			opts.Users = append(opts.Users, &server.User{Username: account.Name, Password: "secret", Account: account})
		}
		native, err := url.Parse(hubs["NATIVE"].LeafURL())
		require.NoError(t, err)
		// Spare capacity shows an append that writes to the caller's array.
		opts.LeafNode.Remotes = append(make([]*server.RemoteLeafOpts, 0, 4), &server.RemoteLeafOpts{URLs: []*url.URL{native}, LocalAccount: "NATIVE"})
		return opts
	}
	a, b := to(at(hubs["A"].WebSocketURL())), to(at(hubs["B"].LeafURL()))
	a.LocalAccount, b.LocalAccount = "A", "B"
	opts := build()
	node := start(t, opts, a, b)

	for name, hub := range hubs {
		requireLinked(t, connect(t, node.ClientURL(), nats.UserInfo(name, "secret")), connect(t, hub.URL()))
	}
	snapshots := node.Snapshots()
	require.Len(t, snapshots, 2)
	assert.Equal(t, hubs["A"].WebSocketURL(), snapshots[0].Current.URL)
	assert.Equal(t, hubs["B"].LeafURL(), snapshots[1].Current.URL)
	node.Shutdown()
	assert.Equal(t, build(), opts, "the caller's Options")
	assert.Nil(t, opts.LeafNode.Remotes[:2][1])
}

func TestZeroValuesActAsAFileThatLeavesThemOut(t *testing.T) {
	t.Parallel()
	file := writeFile(t, `
		listen: "127.0.0.1:-1"
		server_name: edge
		accounts { APP { users: [{user: app, password: secret}] } }`)
	parsed, err := server.ProcessConfigFile(file)
	require.NoError(t, err)
	parsed.NoLog = true
	account := &server.Account{Name: "APP"}
	built := quiet()
	built.ServerName, built.Accounts = "edge", []*server.Account{account}
	built.Users = []*server.User{{Username: "app", Password: "secret", Account: account}}

	behaviour := func(opts *server.Options) []any {
		hub := startHub(t, nil)
		remote := to(at(hub.WebSocketURL()))
		remote.LocalAccount = "APP"
		node := start(t, opts, remote)
		requireLinked(t, connect(t, node.ClientURL(), nats.UserInfo("app", "secret")), connect(t, hub.URL()))
		v, err := node.Varz(nil)
		require.NoError(t, err)
		v.LeafNode.Remotes[0].URLs = nil // the relay's port
		app, err := node.LookupAccount("APP")
		require.NoError(t, err)
		return []any{
			v.Name, v.Host, v.AuthRequired, v.TLSRequired, v.MaxConn, v.MaxSubs, v.PingInterval, v.MaxPingsOut,
			v.AuthTimeout, v.TLSTimeout, v.MaxControlLine, v.MaxPayload, v.MaxPending, v.WriteDeadline,
			v.Cluster, v.Gateway, v.LeafNode, v.Websocket, v.MQTT, v.JetStream, v.SystemAccount,
			app.MaxActiveConnections(), app.MaxActiveLeafNodes(), node.Snapshots()[0].Transport,
		}
	}
	want := behaviour(parsed)
	assert.Equal(t, want, behaviour(built), "built in Go")
	assert.Equal(t, want, behaviour(&server.Options{ConfigFile: file, NoLog: true}), "a file that is only named")
}

func TestDenyLists(t *testing.T) {
	t.Parallel()
	hub := startHub(t, nil)
	remote := to(at(hub.WebSocketURL()))
	remote.DenyImports, remote.DenyExports = []string{"news.central"}, []string{"news.local"}
	node := start(t, quiet(), remote)
	local, central := connect(t, node.ClientURL()), connect(t, hub.URL())

	for _, way := range []struct {
		from, to        *nats.Conn
		denied, allowed string
	}{
		{local, central, "news.local", "news.central"},
		{central, local, "news.central", "news.local"},
	} {
		sub, err := way.to.SubscribeSync("news.*")
		require.NoError(t, err)
		requireFlow(t, way.from, way.to)
		require.NoError(t, way.from.Publish(way.denied, nil))
		require.NoError(t, way.from.Publish(way.allowed, nil))
		msg, err := sub.NextMsg(testbed.Patience)
		require.NoError(t, err)
		assert.Equal(t, way.allowed, msg.Subject)
	}
}

func TestHubAndIsolationCrossTheRelay(t *testing.T) {
	t.Parallel()
	for _, on := range []bool{false, true} {
		hub := startHub(t, nil)
		remote := to(at(hub.WebSocketURL()))
		remote.Hub, remote.LocalIsolation, remote.RequestIsolation = on, on, on
		node := start(t, quiet(), remote)
		requireLinked(t, connect(t, node.ClientURL()), connect(t, hub.URL()))
		there, err := hub.Leafz(nil)
		require.NoError(t, err)
		here, err := node.Leafz(nil)
		require.NoError(t, err)
		assert.Equal(t, on, there.Leafs[0].IsSpoke)
		assert.Equal(t, on, there.Leafs[0].IsIsolated)
		assert.Equal(t, on, here.Leafs[0].IsIsolated)
	}
}

func TestReloadKeepsTheLink(t *testing.T) {
	t.Parallel()
	const conf = "listen: \"127.0.0.1:-1\"\nmax_connections: %d"
	hub, file := startHub(t, nil), writeFile(t, fmt.Sprintf(conf, 10))
	node := start(t, &server.Options{ConfigFile: file, NoLog: true}, to(at(hub.WebSocketURL())))
	local, central := connect(t, node.ClientURL()), connect(t, hub.URL())
	requireLinked(t, local, central)
	before, err := hub.Leafz(nil)
	require.NoError(t, err)

	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, conf, 20), 0o600))
	require.NoError(t, node.Reload())
	require.Error(t, node.Server.Reload(), "the server's own reload would drop the relay")
	v, err := node.Varz(nil)
	require.NoError(t, err)
	assert.Equal(t, 20, v.MaxConn)
	requireLinked(t, local, central)
	after, err := hub.Leafz(nil)
	require.NoError(t, err)
	assert.Equal(t, before.Leafs[0].ID, after.Leafs[0].ID)
}

func TestTokenIsNeverShown(t *testing.T) {
	t.Parallel()
	hub, log := startHub(t, nil), new(recorder)
	node, err := leaf.New(t.Context(), leaf.Config{Options: quiet(), Remotes: []leaf.Remote{to(at(hub.WebSocketURL()))}})
	require.NoError(t, err)
	t.Cleanup(node.Shutdown)
	node.SetLoggerV2(log, true, true, true)
	require.NoError(t, node.Start())
	testbed.Eventually(t, func() bool { return hub.NumLeafNodes() == 1 })
	hub.Restart()
	testbed.Eventually(t, func() bool { return hub.NumLeafNodes() == 1 })
	require.NoError(t, node.ReloadOptions(quiet()))

	varz, err := node.Varz(nil)
	require.NoError(t, err)
	leafz, err := node.Leafz(nil)
	require.NoError(t, err)
	monitoring, err := json.Marshal([]any{varz, leafz, node.Snapshots()})
	require.NoError(t, err)
	for _, output := range []string{log.String(), string(monitoring)} {
		assert.Contains(t, output, node.RelayAddr())
		assert.NotContains(t, output, node.Token())
	}
	assert.Contains(t, log.String(), "Starting nats-server")
}

func TestLogFile(t *testing.T) {
	t.Parallel()
	opts := quiet()
	opts.NoLog, opts.LogFile = false, filepath.Join(t.TempDir(), "log")
	start(t, opts, to(at(testbed.DeadURL(t)))).Shutdown()
	log, err := os.ReadFile(opts.LogFile)
	require.NoError(t, err)
	assert.Contains(t, string(log), "Server is ready")
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	busy, err := net.ResolveTCPAddr("tcp", testbed.StartServer(t).HostPort())
	require.NoError(t, err)
	good := to(at(testbed.DeadURL(t)))
	_, err = leaf.Start(t.Context(), leaf.Config{Options: quiet()})
	require.ErrorContains(t, err, "no Remote")

	for want, spoil := range map[string]func(*server.Options, *leaf.Remote){
		"remote 2: ":                            func(_ *server.Options, r *leaf.Remote) { *r = leaf.Remote{} },
		"remote 2: relay: Upstream.GiveUpAfter": func(_ *server.Options, r *leaf.Remote) { r.Upstream.GiveUpAfter = time.Hour },
		`cannot find local account "NOBODY"`:    func(_ *server.Options, r *leaf.Remote) { r.LocalAccount = "NOBODY" },
		"invalid deny_imports":                  func(_ *server.Options, r *leaf.Remote) { r.DenyImports = []string{"a..b"} },
		"Remotes[0] is nil":                     func(o *server.Options, _ *leaf.Remote) { o.LeafNode.Remotes = make([]*server.RemoteLeafOpts, 1) },
		"ReconnectInterval is negative":         func(o *server.Options, _ *leaf.Remote) { o.LeafNode.ReconnectInterval = -1 },
		"Options.LogFile":                       func(o *server.Options, _ *leaf.Remote) { o.NoLog, o.LogFile = false, t.TempDir() },
		"address already in use":                func(o *server.Options, _ *leaf.Remote) { o.Port = busy.Port },
	} {
		opts, remote := quiet(), good
		spoil(opts, &remote)
		_, err := leaf.Start(t.Context(), leaf.Config{Options: opts, Remotes: []leaf.Remote{good, remote}})
		assert.ErrorContains(t, err, want)
	}
}

func TestEveryEndLeavesNoGoroutine(t *testing.T) {
	for name, end := range map[string]func(*leaf.Node){
		"Shutdown":              (*leaf.Node).Shutdown,
		"the server's Shutdown": func(n *leaf.Node) { n.Server.Shutdown() },
		"lame duck":             func(n *leaf.Node) { n.LameDuckShutdown() },
	} {
		t.Run(name, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			hub := startHub(t, nil)
			defer hub.Stop()
			node := start(t, quiet(), to(at(hub.WebSocketURL())), to(at(testbed.DeadURL(t))))
			testbed.Eventually(t, func() bool { return hub.NumLeafNodes() == 1 })
			end(node)
			node.WaitForShutdown()
			testbed.Eventually(t, func() bool { return hub.NumLeafNodes() == 0 })
		})
	}
	t.Run("never started", func(t *testing.T) {
		defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
		node, err := leaf.New(t.Context(), leaf.Config{Remotes: []leaf.Remote{to(at(testbed.DeadURL(t)))}})
		require.NoError(t, err)
		node.SetLogger(nil, false, false)
		node.Shutdown()
		require.ErrorContains(t, node.Start(), "shut down")
	})
}
