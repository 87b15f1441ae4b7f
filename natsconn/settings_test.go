package natsconn_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

func TestFailoverThroughMixedSettings(t *testing.T) {
	t.Parallel()
	ca, op := testbed.NewCA(t), testbed.NewOperator(t)
	key, public, seed := newNKey(t)
	user := op.NewUser()
	cert, certKey := ca.IssueFiles()
	kinds := []struct {
		option   testbed.Option
		settings discovery.Settings
		secure   bool
	}{
		{testbed.Name("plain"), discovery.Settings{}, false},
		{testbed.TLS(ca.ServerConfig()), discovery.Settings{TLS: ca.ClientConfig()}, true},
		{testbed.UserPassword("ann", "pw"), login(discovery.Login{User: "ann", Password: "pw"}), false},
		{testbed.TLSFirst(ca.ServerConfig()), discovery.Settings{TLS: ca.ClientConfig(), TLSFirst: true}, true},
		{testbed.Token("tok"), login(discovery.Login{Token: "tok"}), false},
		{testbed.TLS(ca.MutualConfig()), discovery.Settings{GetTLS: discovery.TLSFiles(ca.File(), cert, certKey)}, true},
		{testbed.NKey(public), login(discovery.Login{Seed: seed}), false},
		{testbed.NKey(public), login(discovery.Login{NKey: public, Sign: key.Sign}), false},
		{op.Option(), login(discovery.Login{JWT: user.JWT, Seed: user.Seed}), false},
		{op.Option(), login(discovery.Login{CredsFile: writeFile(t, op.NewUser().Creds())}), false},
	}
	var running []*testbed.Server
	var servers []discovery.Server
	for _, kind := range kinds {
		s := testbed.StartServer(t, kind.option)
		running, servers = append(running, s), append(servers, with(s.URL(), kind.settings))
	}

	c := connect(t, inOrder(servers...))
	echo := subscribe(t, c)
	for i, s := range running {
		awaitServer(t, c, s)
		echo()
		assert.Equal(t, s.URL(), c.ConnectedUrl())
		assert.Equal(t, s.URL(), c.Conn.ConnectedUrl(), "as handlers see it")
		state, err := c.TLSConnectionState()
		if assert.Equal(t, kinds[i].secure, state.HandshakeComplete, "server %d", i); !kinds[i].secure {
			require.ErrorIs(t, err, nats.ErrConnectionNotTLS)
		}
		s.Stop()
	}
}

func TestEachServerSeesOnlyItsOwnCredentials(t *testing.T) {
	t.Parallel()
	rejecting := testbed.StartServer(t, testbed.Token("none of these"))
	secrets := []string{"from-defaults", "from-profile", "from-server", "from-url", "anonymous"}
	var proxies []*testbed.Proxy
	for range secrets {
		proxies = append(proxies, recorded(t, rejecting))
	}
	cfg := inOrder(
		at(proxies[0].URL()),
		discovery.Server{URL: proxies[1].URL(), Profile: "p"},
		discovery.Server{URL: proxies[2].URL(), Profile: "p", Settings: login(discovery.Login{Token: "from-server"})},
		at("nats://from-url@"+proxies[3].HostPort()),
		with(proxies[4].URL(), login(discovery.Login{})),
	)
	cfg.Profiles = map[string]discovery.Settings{"p": login(discovery.Login{User: "u", Password: "from-profile"})}
	require.ErrorIs(t, failure(t, cfg, nats.UserInfo("u", "from-defaults")), nats.ErrAuthorization)

	for i, p := range proxies {
		sent := string(p.Sent())
		require.Contains(t, sent, "CONNECT")
		for j, secret := range secrets[:4] {
			assert.Equal(t, i == j, strings.Contains(sent, secret), "%s in the login meant to be %s", secret, secrets[i])
		}
	}
}

func TestGroupsAreReplacedOneByOne(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	s := testbed.StartServer(t, testbed.TLS(ca.ServerConfig()), testbed.Token("tok"))

	ownTLS := inOrder(with(s.URL(), discovery.Settings{TLS: ca.ClientConfig()}))
	ownTLS.Defaults = discovery.Settings{TLS: testbed.NewCA(t).ClientConfig(), TLSFirst: true, Login: &discovery.Login{Token: "tok"}}
	subscribe(t, connect(t, ownTLS))()

	ownLogin := inOrder(at("nats://tok@" + s.HostPort()))
	ownLogin.Defaults = discovery.Settings{TLS: ca.ClientConfig(), Login: &discovery.Login{Token: "wrong"}}
	subscribe(t, connect(t, ownLogin))()
}

func TestUnknownProfileIsNotDialled(t *testing.T) {
	t.Parallel()
	peer := testbed.StartSilent(t)
	err := failure(t, inOrder(discovery.Server{URL: peer.URL(), Profile: "typo"}))
	require.ErrorIs(t, err, failover.ErrUnknownProfile)
	require.ErrorContains(t, err, `"typo"`)
	assert.Zero(t, peer.Accepted())
}

func TestRotatedFilesAreReadOnTheNextAttempt(t *testing.T) {
	t.Parallel()
	for _, via := range []string{"settings", "options"} {
		t.Run(via, func(t *testing.T) {
			t.Parallel()
			caFile, certFile, keyFile, credsFile := writeFile(t, nil), writeFile(t, nil), writeFile(t, nil), writeFile(t, nil)
			generation := func() (*testbed.Server, func(bom, eol string)) {
				ca, op := testbed.NewCA(t), testbed.NewOperator(t)
				cert, key := ca.IssueFiles()
				sources := map[string]string{caFile: ca.File(), certFile: cert, keyFile: key, credsFile: writeFile(t, op.NewUser().Creds())}
				return testbed.StartServer(t, testbed.TLS(ca.MutualConfig()), op.Option()), func(bom, eol string) {
					for to, from := range sources {
						data, err := os.ReadFile(from)
						require.NoError(t, err)
						require.NoError(t, os.WriteFile(to, []byte(bom+strings.ReplaceAll(string(data), "\n", eol)), 0o600))
					}
				}
			}
			old, installOld := generation()
			next, installNext := generation()
			installOld("", "\n")

			cfg, bom := inOrder(at(old.URL()), at(next.URL())), ""
			opts := []nats.Option{nats.RootCAs(caFile), nats.ClientCert(certFile, keyFile), nats.UserCredentials(credsFile)}
			if via == "settings" {
				opts, bom = nil, "\ufeff" // nats.go's own PEM loaders know no BOM
				cfg.Defaults = discovery.Settings{GetTLS: discovery.TLSFiles(caFile, certFile, keyFile), Login: &discovery.Login{CredsFile: credsFile}}
			}
			c := connect(t, cfg, opts...)
			echo := subscribe(t, c)
			installNext(bom, "\r\n")
			old.Stop()
			awaitServer(t, c, next)
			echo()
		})
	}
}

func TestRejectedLoginNeverEndsTheConnection(t *testing.T) {
	t.Parallel()
	first, second := testbed.StartServer(t), testbed.StartServer(t, testbed.Token("new"))
	var token atomic.Pointer[string]
	token.Store(new("old"))
	cfg := inOrder(at(second.URL()), at(first.URL()))
	cfg.MinBackoff, cfg.MaxBackoff = time.Millisecond, time.Millisecond
	errs := failures(&cfg)
	c := connect(t, cfg, nats.TokenHandler(func() string { return *token.Load() }))
	awaitServer(t, c, first)
	echo := subscribe(t, c)

	first.Stop()
	testbed.Eventually(t, func() bool { // nats.go closes at the second
		return len(slices.DeleteFunc(errs.all(), func(err error) bool { return !errors.Is(err, nats.ErrAuthorization) })) > 3
	})
	token.Store(new("new"))
	awaitServer(t, c, second)
	echo()
}

func TestRequiredTLSSendsNothingToAPlainServer(t *testing.T) {
	t.Parallel()
	p := recorded(t, testbed.StartServer(t))
	user := testbed.NewOperator(t).NewUser()
	for name, tc := range map[string]struct {
		url    string
		option nats.Option
	}{
		"scheme":             {"tls://u:pw@" + p.HostPort(), nil},
		"option":             {"nats://u:pw@" + p.HostPort(), nats.Secure()},
		"neighbour":          {strings.Replace(testbed.DeadURL(t), "nats", "tls", 1) + ",u:pw@" + p.HostPort(), nil},
		"neighbour with JWT": {strings.Replace(testbed.DeadURL(t), "nats", "tls", 1) + ",u:pw@" + p.HostPort(), nats.UserJWTAndSeed(user.JWT, user.Seed)},
	} {
		c, err := natsconn.ConnectURL(tc.url, tc.option, nats.Timeout(testbed.Patience))
		c.Close()
		require.ErrorIs(t, err, nats.ErrSecureConnWanted, name)
	}
	testbed.Eventually(t, func() bool { return p.Open() == 0 })
	assert.Empty(t, string(p.Sent()))
}
