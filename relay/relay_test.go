package relay_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/relay"
	"github.com/natscout/natscout/selector"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const token = "relay-secret"

func inOrder(servers ...discovery.Server) failover.Config {
	return failover.Config{Backends: []discovery.Backend{static.Servers(servers...)}, Selector: selector.Ordered(), Stagger: time.Minute}
}

func at(url string, login *discovery.Login) discovery.Server {
	return discovery.Server{URL: url, Settings: discovery.Settings{Login: login}}
}

func listen(t testing.TB, cfg relay.Config) *relay.Relay {
	r, err := relay.Listen(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Close()) })
	return r
}

func connect(t *testing.T, url string, opts ...nats.Option) *nats.Conn {
	opts = append(opts, nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0), nats.Timeout(testbed.Patience))
	nc, err := nats.Connect(url, opts...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

func servedBy(t *testing.T, nc *nats.Conn, s *testbed.Server) {
	t.Helper()
	testbed.Eventually(t, func() bool { return nc.ConnectedServerId() == s.ID() })
	require.NoError(t, nc.Flush())
}

// raw is a local side that speaks the protocol by hand.
type raw struct {
	net.Conn
	t     testing.TB
	lines *bufio.Reader
}

func dial(t testing.TB, r *relay.Relay) raw {
	conn, err := net.Dial("tcp", r.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	return raw{conn, t, bufio.NewReaderSize(conn, 16)}
}

func (r raw) send(text string) {
	_, err := io.WriteString(r, text)
	require.NoError(r.t, err)
}

func (r raw) line() string {
	line, err := r.lines.ReadString('\n')
	require.NoError(r.t, err)
	return strings.TrimSpace(line)
}

func (r raw) logIn() {
	require.Contains(r.t, r.line(), "INFO ")
	r.send("CONNECT {\"verbose\":false}\r\nPING\r\n")
	require.Equal(r.t, "PONG", r.line())
}

func TestClientFailsOverAcrossLoginsAndTransports(t *testing.T) {
	ca, operator := testbed.NewCA(t), testbed.NewOperator(t)
	user := operator.NewUser()
	refusing := testbed.StartServer(t, testbed.Token("another"))
	servers := []*testbed.Server{
		testbed.StartServer(t, testbed.UserPassword("u", "p")),
		testbed.StartServer(t, testbed.TLS(ca.ServerConfig()), testbed.Token("t")),
		testbed.StartServer(t, operator.Option()),
	}
	secure := at(servers[1].URL(), &discovery.Login{Token: "t"})
	secure.Settings.TLS = ca.ClientConfig()
	r := listen(t, relay.Config{Token: token, Upstream: inOrder(
		at(testbed.DeadURL(t), nil),
		at(refusing.URL(), &discovery.Login{Token: "wrong"}),
		at(servers[0].URL(), &discovery.Login{User: "u", Password: "p"}),
		secure,
		at(servers[2].URL(), &discovery.Login{JWT: user.JWT, Seed: user.Seed}),
	)})

	nc := connect(t, r.URL(), nats.Token(token), nats.Name("local"))
	_, err := nc.Subscribe("echo", func(m *nats.Msg) { _ = m.Respond(m.Data) })
	require.NoError(t, err)
	for _, s := range servers {
		servedBy(t, nc, s)
		big := []byte(strings.Repeat("PONG\r\nINFO {}\r\n", 60_000))
		reply, err := nc.Request("echo", big, testbed.Patience)
		require.NoError(t, err)
		require.Equal(t, big, reply.Data)

		assert.Equal(t, s.URL(), r.Snapshot().Current.URL)
		conns, err := s.Connz(nil)
		require.NoError(t, err)
		assert.Equal(t, "local", conns.Conns[0].Name)
		s.Stop()
	}
}

func TestLocalSideIsNeverToldAnotherAddress(t *testing.T) {
	cluster := testbed.StartCluster(t, 2)
	r := listen(t, relay.Config{Upstream: inOrder(at(cluster.URLs()[0], nil))})
	local := dial(t, r)
	infos := local.line()
	local.send("CONNECT {\"verbose\":true,\"protocol\":1}\r\nPING\r\n")
	require.Equal(t, "+OK", local.line())
	require.Equal(t, "PONG", local.line())
	infos += local.line()
	cluster.Add()
	infos += local.line()

	assert.Equal(t, 3, strings.Count(infos, fmt.Sprintf(`"port":%d,`, r.Addr().(*net.TCPAddr).Port)))
	own := fmt.Sprintf(`"connect_urls":["[::ffff:127.0.0.1]:%d"]`, r.Addr().(*net.TCPAddr).Port)
	assert.NotContains(t, strings.ReplaceAll(infos, own, ""), "_urls")
	testbed.Eventually(t, func() bool { return len(r.Snapshot().Candidates) == 3 }, "the relay itself follows gossip")
}

func TestCredentialsAreLentOnlyAgainstTheToken(t *testing.T) {
	upstream := testbed.StartProxy(t, testbed.StartServer(t, testbed.Token("upstream-secret")).HostPort())
	upstream.Record()
	servers := inOrder(at(upstream.URL(), &discovery.Login{Token: "upstream-secret"}))

	for _, cfg := range []relay.Config{{Token: token}, {Token: token, PassLogin: true}, {PassLogin: true}, {}} {
		cfg.Upstream = servers
		r := listen(t, cfg)
		for _, login := range []nats.Option{nats.Token(""), nats.Token("guess"), nats.UserInfo("u", token+"x")} {
			_, err := nats.Connect(r.URL(), login, nats.Timeout(testbed.Patience))
			require.ErrorIs(t, err, nats.ErrAuthorization, "%v", cfg)
		}
	}
	assert.NotContains(t, string(upstream.Sent()), "upstream-secret")

	r := listen(t, relay.Config{Token: token, Upstream: servers})
	before := len(upstream.Sent())
	connect(t, r.URL(), nats.Token(token))
	connect(t, r.URL(), nats.UserInfo("anyone", token))
	assert.Contains(t, string(upstream.Sent()[before:]), "upstream-secret")
	assert.NotContains(t, string(upstream.Sent()[before:]), token)
}

func TestClientCertificateIsLentOnlyAgainstTheToken(t *testing.T) {
	ca := testbed.NewCA(t)
	s := testbed.StartServer(t, testbed.TLS(ca.MutualConfig()))
	cfg := relay.Config{Token: token, PassLogin: true, Upstream: inOrder(at(s.URL(), nil))}
	cfg.Upstream.Defaults.TLS = &tls.Config{RootCAs: ca.Pool(), Certificates: []tls.Certificate{ca.Issue("relay")}}
	r := listen(t, cfg)

	_, err := nats.Connect(r.URL(), nats.Timeout(testbed.Patience))
	require.ErrorIs(t, err, nats.ErrAuthorization)
	servedBy(t, connect(t, r.URL(), nats.Token(token)), s)
}

func TestOwnLoginIsPassedThrough(t *testing.T) {
	t.Run("password, past a server that refuses it", func(t *testing.T) {
		other, s := testbed.StartServer(t, testbed.Token("t")), testbed.StartServer(t, testbed.UserPassword("u", "p"))
		r := listen(t, relay.Config{PassLogin: true, Upstream: inOrder(at(other.URL(), nil), at(s.URL(), nil))})
		servedBy(t, connect(t, r.URL(), nats.UserInfo("u", "p")), s)
		servedBy(t, connect(t, r.URL(), nats.Token("t")), other)
	})
	t.Run("signed nonce", func(t *testing.T) {
		operator := testbed.NewOperator(t)
		user, first, second := operator.NewUser(), testbed.StartServer(t, operator.Option()), testbed.StartServer(t, operator.Option())
		r := listen(t, relay.Config{PassLogin: true, Upstream: inOrder(at(first.URL(), nil), at(second.URL(), nil))})
		nc := connect(t, r.URL(), nats.UserJWTAndSeed(user.JWT, user.Seed))
		servedBy(t, nc, first)
		first.Stop()
		servedBy(t, nc, second)
	})
}

func TestReconnectAfterLameDuckLandsElsewhere(t *testing.T) {
	brief := func(o *server.Options) {
		o.LameDuckGracePeriod, o.LameDuckDuration = -time.Millisecond, 100*time.Millisecond
	}
	first, second := testbed.StartServer(t, brief), testbed.StartServer(t)
	r := listen(t, relay.Config{Upstream: inOrder(at(first.URL(), nil), at(second.URL(), nil))})
	nc := connect(t, r.URL())
	servedBy(t, nc, first)
	first.LameDuck()
	servedBy(t, nc, second)
}

func TestLocalSideWaitsForAServerToBeListed(t *testing.T) {
	var backend discoverytest.Backend
	backend.SetURLs(testbed.DeadURL(t))
	r := listen(t, relay.Config{Upstream: failover.Config{Backends: []discovery.Backend{&backend}}})
	local := dial(t, r)
	testbed.Eventually(t, func() bool { return r.Snapshot().Candidates[0].Failures > 0 })
	backend.SetURLs(testbed.StartServer(t).URL())
	local.logIn()
}

func TestDialEndsWhenTheLocalSideLeaves(t *testing.T) {
	silent := testbed.StartSilent(t)
	cfg := relay.Config{Upstream: inOrder(at(silent.URL(), nil)), HandshakeTimeout: time.Hour}
	cfg.Upstream.Timeout = time.Hour
	r := listen(t, cfg)
	local := dial(t, r)
	testbed.Eventually(t, func() bool { return silent.Open() == 1 })
	require.NoError(t, local.Close())
	testbed.Eventually(t, func() bool { return silent.Open() == 0 && r.Conns() == 0 })
}

func TestBadLocalSideIsRefused(t *testing.T) {
	t.Parallel()
	r := listen(t, relay.Config{Upstream: inOrder(at(testbed.StartServer(t).URL(), nil)), HandshakeTimeout: 2 * time.Second})
	for sent, want := range map[string]string{
		"GET / HTTP/1.1\r\n":                      "Invalid Client Protocol",
		"CONNECT null\r\n":                        "Invalid Client Protocol",
		"CONNECT {" + strings.Repeat(" ", 70<<10): "Maximum Control Line Exceeded",
		"": "", // silence
	} {
		local := dial(t, r)
		local.line()
		local.send(sent)
		rest, err := io.ReadAll(local.lines)
		require.NoError(t, err)
		assert.Contains(t, string(rest), want)
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	r := listen(t, relay.Config{Upstream: inOrder(at(testbed.StartServer(t).URL(), nil)), MaxConns: 1})
	first := connect(t, r.URL())
	second := dial(t, r)
	second.line()
	assert.Equal(t, "-ERR 'maximum connections exceeded'", second.line())

	first.Close()
	testbed.Eventually(t, func() bool { return r.Conns() == 0 })
	connect(t, r.URL())
}

func TestBackPressureReachesTheSender(t *testing.T) {
	// fill writes until a write blocks, which a relay that buffered without
	// bound would never let happen.
	fill := func(conn net.Conn, frame string) bool {
		batch := []byte(strings.Repeat(frame+strings.Repeat("x", 1000)+"\r\n", 64))
		for sent := 0; sent < 256<<20; sent += len(batch) {
			_ = conn.SetWriteDeadline(time.Now().Add(500 * time.Millisecond))
			if _, err := conn.Write(batch); err != nil {
				return os.IsTimeout(err)
			}
		}
		return false
	}

	t.Run("upstream", func(t *testing.T) {
		upstream := testbed.StartProxy(t, testbed.StartServer(t).HostPort())
		local := dial(t, listen(t, relay.Config{Upstream: inOrder(at(upstream.URL(), nil))}))
		local.logIn()
		upstream.Freeze()
		assert.True(t, fill(local, "PUB a 1000\r\n"))
	})
	t.Run("downstream", func(t *testing.T) {
		blocked := make(chan bool, 1)
		upstream := testbed.StartPeer(t, func(conn net.Conn) {
			_, _ = io.WriteString(conn, "INFO {}\r\n")
			for lines := bufio.NewScanner(conn); lines.Scan() && lines.Text() != "SUB a 1"; {
				if lines.Text() == "PING" {
					_, _ = io.WriteString(conn, "PONG\r\n")
				}
			}
			blocked <- fill(conn, "MSG a 1 1000\r\n")
		})
		local := dial(t, listen(t, relay.Config{Upstream: inOrder(at(upstream.URL(), nil))}))
		local.logIn()
		local.send("SUB a 1\r\n")
		assert.True(t, testbed.Receive(t, blocked))
	})
}

func TestShutdownPassesOnWhatWasSent(t *testing.T) {
	s := testbed.StartServer(t)
	var received atomic.Int64
	direct := connect(t, s.URL())
	_, err := direct.Subscribe("a", func(*nats.Msg) { received.Add(1) })
	require.NoError(t, err)
	require.NoError(t, direct.Flush())

	r := listen(t, relay.Config{Upstream: inOrder(at(s.URL(), nil))})
	local := dial(t, r)
	local.logIn()
	done := make(chan error, 1)
	go func() { done <- r.Shutdown(t.Context()) }()
	_, err = io.ReadAll(local.lines) // until the relay says that it is going
	require.NoError(t, err)
	local.send(strings.Repeat("PUB a 0\r\n\r\n", 1000))
	require.NoError(t, local.Close())

	require.NoError(t, testbed.Receive(t, done))
	testbed.Eventually(t, func() bool { return received.Load() == 1000 && s.NumClients() == 1 })
}

func TestShutdownEndsWithItsContext(t *testing.T) {
	r := listen(t, relay.Config{Upstream: inOrder(at(testbed.StartServer(t).URL(), nil))})
	dial(t, r).logIn()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, r.Shutdown(ctx), context.DeadlineExceeded)
	assert.Zero(t, r.Conns())
}

func TestListenEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	silent := discovery.BackendFunc(func(watching context.Context, _ func([]discovery.Server)) error {
		cancel()
		<-watching.Done()
		return nil
	})
	_, err := relay.Listen(ctx, relay.Config{Upstream: failover.Config{Backends: []discovery.Backend{silent}, AskTimeout: time.Hour}})
	require.ErrorIs(t, err, context.Canceled)
}

func TestImpossibleConfigIsRefused(t *testing.T) {
	upstream := inOrder(at("127.0.0.1:1", nil))
	lending := upstream
	lending.Profiles = map[string]discovery.Settings{"p": {Login: &discovery.Login{Token: "t"}}}
	for want, cfg := range map[string]relay.Config{
		"not loopback, needs Config.Token": {Upstream: upstream, Listen: "0.0.0.0:0"},
		"lending the login":                {Upstream: lending},
		"not a host and a port":            {Upstream: upstream, Listen: "4222"},
		"MaxConns is negative":             {Upstream: upstream, MaxConns: -1},
		"Seamless and Rebalance":           {Leaf: true, Upstream: failover.Config{Backends: upstream.Backends, Seamless: true}},
		"has no certificate":               {Upstream: upstream, TLS: new(tls.Config)},
		"TLSFirst needs":                   {Upstream: upstream, TLSFirst: true},
		`the name "gossip"`:                {Upstream: failover.Config{Backends: []discovery.Backend{discovery.Named("gossip", static.New("a"))}}},
		"no Backends":                      {},
		"nats://a:b":                       {Upstream: inOrder(at("nats://a:b", nil))},
	} {
		_, err := relay.Listen(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
	assert.NotContains(t, fmt.Sprintf("%+v %#v", relay.Config{Token: token}, &relay.Config{Token: token}), token)
}

func TestLoginHeaderIsLentOnlyAgainstTheToken(t *testing.T) {
	s := testbed.StartServer(t, testbed.Token("secret"), testbed.WebSocket(t), func(o *server.Options) { o.Websocket.TokenCookie = "tok" })
	cfg := relay.Config{Token: token, PassLogin: true, Upstream: inOrder(at(s.WebSocketURL(), nil))}
	cfg.Upstream.Defaults.WebSocket = &discovery.WebSocket{Header: http.Header{"cookie": {"tok=secret"}}}
	r := listen(t, cfg)

	_, err := nats.Connect(r.URL(), nats.Timeout(testbed.Patience))
	require.ErrorIs(t, err, nats.ErrAuthorization)
	servedBy(t, connect(t, r.URL(), nats.Token(token)), s)
}

func TestOneRefusingServerDoesNotEndAClient(t *testing.T) {
	good, refusing := testbed.StartServer(t, testbed.Token("t")), testbed.StartServer(t, testbed.Token("other"))
	login := &discovery.Login{Token: "t"}
	r := listen(t, relay.Config{Token: token, Upstream: inOrder(at(good.URL(), login), at(refusing.URL(), login))})
	nc := connect(t, r.URL(), nats.Token(token))
	good.Stop()
	testbed.Eventually(t, func() bool { return r.Snapshot().Candidates[1].Failures > 3 })
	good.Restart()
	servedBy(t, nc, good)
}

func TestOneClientsMistakeDoesNotCoolAServer(t *testing.T) {
	r := listen(t, relay.Config{Upstream: inOrder(at(testbed.StartServer(t).URL(), nil))})
	for _, mistake := range []string{"CONNECT {\"no_responders\":true}\r\n", "CONNECT {}\r\nPUB a 99999999\r\n"} {
		local := dial(t, r)
		local.line()
		local.send(mistake)
		rest, err := io.ReadAll(local.lines)
		require.NoError(t, err)
		require.Contains(t, string(rest), "-ERR")
		assert.Zero(t, r.Snapshot().Candidates[0].Failures)
	}
}

func TestSlowUpstreamGetsAllThatALeavingClientSent(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t)
	slow := testbed.StartProxy(t, s.HostPort())
	local := dial(t, listen(t, relay.Config{Upstream: inOrder(at(slow.URL(), nil))}))
	local.logIn()
	slow.Throttle(500_000)
	local.send(strings.Repeat("PUB a 1000\r\n"+strings.Repeat("x", 1000)+"\r\n", 800))
	require.NoError(t, local.Close())
	testbed.Eventually(t, func() bool {
		v, err := s.Varz(nil)
		return err == nil && v.InMsgs == 800
	})
}
