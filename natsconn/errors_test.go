package natsconn_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

func TestConnectErrorNamesEveryServerStageAndCause(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	trusting := discovery.Settings{TLS: ca.ClientConfig()}
	servers := []discovery.Server{
		at(testbed.DeadURL(t)),
		at(testbed.StartServer(t, testbed.Token("tok")).URL()),
		with(testbed.StartServer(t, testbed.TLS(testbed.NewCA(t).ServerConfig())).URL(), trusting),
		with(testbed.StartServer(t, testbed.TLS(ca.ServerConfig("other.test"))).URL(), trusting),
		with(testbed.StartServer(t, testbed.TLS(ca.MutualConfig())).URL(), trusting),
		with(testbed.DeadURL(t), discovery.Settings{GetTLS: discovery.TLSFiles(filepath.Join(t.TempDir(), "absent"), "", "")}),
	}
	err := failure(t, inOrder(servers...))

	for _, target := range []error{nats.ErrNoServers, nats.ErrAuthorization, nats.ErrTLS, os.ErrNotExist} {
		require.ErrorIs(t, err, target)
	}
	require.ErrorAs(t, err, new(x509.UnknownAuthorityError))
	require.ErrorAs(t, err, new(x509.HostnameError))
	require.ErrorAs(t, err, new(*failover.AttemptError))
	var all *failover.ConnectError
	require.ErrorAs(t, err, &all)
	require.Len(t, all.Attempts, len(servers))
	for i, stage := range []failover.Stage{
		failover.StageTCP, failover.StageLogin, failover.StageTLS, failover.StageTLS, failover.StageTLS, failover.StageSettings,
	} {
		assert.Equal(t, stage, all.Attempts[i].Stage, "%v", all.Attempts[i])
		require.ErrorContains(t, err, servers[i].URL)
	}
}

func TestSecretsStayOutOfOutput(t *testing.T) {
	t.Parallel()
	user := testbed.NewOperator(t).NewUser()
	rejecting := testbed.StartServer(t, testbed.Token("right"))
	via := func() string { return testbed.StartProxy(t, rejecting.URL()).HostPort() }
	echoing := testbed.StartPeer(t, func(c net.Conn) { _, _ = io.WriteString(c, plainInfo+"-ERR 'bad token hush-echo'\r\n") })
	bad := []discovery.Server{
		at("u:hush-password@" + via()),
		at("hush-token@" + via()),
		with(via(), login(discovery.Login{JWT: user.JWT, Seed: user.Seed})),
		with(via(), login(discovery.Login{CredsFile: string(user.Creds())})),
		with(via(), login(discovery.Login{CredsFile: user.Seed})),
		with(via(), login(discovery.Login{CredsFile: user.JWT})),
		with(via(), login(discovery.Login{Seed: "hush-seed"})),
		with(echoing.URL(), login(discovery.Login{Token: "hush-echo"})),
	}
	var out list[string]
	show := func(v any) {
		data, _ := json.Marshal(v) // a Config holds functions, and has no JSON
		out.add(fmt.Sprintf("%v %+v %#v %s", v, v, v, data))
	}
	show(failure(t, inOrder(bad...)))

	cfg := inOrder(append(bad, at("u:hush-good@"+testbed.StartServer(t, testbed.UserPassword("u", "hush-good")).HostPort()))...)
	cfg.Defaults = login(discovery.Login{Token: "hush-default"})
	cfg.Logger = slog.New(slog.NewJSONHandler(listWriter{&out}, &slog.HandlerOptions{Level: slog.LevelDebug}))
	connected := make(chan struct{})
	cfg.OnEvent = func(e failover.Event) {
		show(e)
		if _, ok := e.(failover.Connected); ok {
			close(connected)
		}
	}
	c := connect(t, cfg)
	testbed.Receive(t, connected)
	for _, v := range []any{cfg, c.Snapshot(), c.Servers(), c.ServerPool(), c.ConnectedUrl(), c.Conn.ConnectedUrl(), c.Opts} {
		show(v)
	}

	all := strings.Join(out.all(), "\n")
	require.Contains(t, all, `"level":`)
	require.Contains(t, all, "bad token")
	for _, secret := range []string{"hush", user.Seed, user.JWT[:80]} {
		assert.NotContains(t, all, secret)
	}
}

type listWriter struct{ *list[string] }

func (w listWriter) Write(p []byte) (int, error) {
	w.add(string(p))
	return len(p), nil
}

func TestImpossibleConfigFailsByName(t *testing.T) {
	t.Parallel()
	peer := testbed.StartSilent(t)
	for want, spoil := range map[string]func(*natsconn.Config){
		"no Backends":        func(c *natsconn.Config) { *c = natsconn.Config{} },
		"Config.Backends[1]": func(c *natsconn.Config) { c.Backends = append(c.Backends, nil) },
		"Config.Timeout":     func(c *natsconn.Config) { c.Timeout = -1 },
		"Config.MinBackoff":  func(c *natsconn.Config) { c.MinBackoff, c.MaxBackoff = 2, 1 },
		"Config.Defaults":    func(c *natsconn.Config) { c.Defaults = login(discovery.Login{Seed: "x"}) },
		`Config.Profiles["p"]`: func(c *natsconn.Config) {
			c.Profiles = map[string]discovery.Settings{"p": login(discovery.Login{NKey: "U"})}
		},
		"127.0.0.1:99999": func(c *natsconn.Config) { c.Backends = append(c.Backends, static.New("127.0.0.1:99999")) },
		"http":            func(c *natsconn.Config) { c.Backends = append(c.Backends, static.New("http://"+peer.HostPort())) },
	} {
		cfg := inOrder(at(peer.URL()))
		spoil(&cfg)
		require.ErrorContains(t, failure(t, cfg, nats.RetryOnFailedConnect(true)), want)
	}
	_, err := natsconn.ConnectURL(peer.URL() + ",nats://u:hush@127.0.0.1:port")
	require.ErrorContains(t, err, "127.0.0.1:port")
	assert.NotContains(t, err.Error(), "hush")
	assert.Zero(t, peer.Accepted())
}
