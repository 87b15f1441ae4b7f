package natsconn_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// These tests hold natsconn to what nats.go does.

func TestARefusalInAnOutageIsReportedOnce(t *testing.T) {
	t.Parallel()
	ca, operator := testbed.NewCA(t), testbed.NewOperator(t)
	// Each returns a server, options that it accepts, and a function that changes that.
	for name, tc := range map[string]struct {
		want  error
		start func(*testing.T) (*testbed.Server, []nats.Option, func(broken bool))
	}{
		"the password changes": {nats.ErrAuthorization, func(t *testing.T) (*testbed.Server, []nats.Option, func(bool)) {
			var broken atomic.Bool
			password := nats.UserInfoHandler(func() (string, string) { return "app", map[bool]string{false: "right", true: "wrong"}[broken.Load()] })
			return testbed.StartServer(t, testbed.UserPassword("app", "right")), []nats.Option{password}, broken.Store
		}},
		"the creds file goes": {os.ErrNotExist, func(t *testing.T) (*testbed.Server, []nats.Option, func(bool)) {
			path := writeFile(t, operator.NewUser().Creds())
			return testbed.StartServer(t, operator.Option()), []nats.Option{nats.UserCredentials(path)}, func(broken bool) {
				names := map[bool]string{false: path, true: path + ".gone"}
				require.NoError(t, os.Rename(names[!broken], names[broken]))
			}
		}},
		"the certificate is refused": {nats.ErrTLS, func(t *testing.T) (*testbed.Server, []nats.Option, func(bool)) {
			var broken atomic.Bool
			certs := map[bool]tls.Certificate{false: ca.Issue("client"), true: testbed.NewCA(t).Issue("client")}
			cfg := ca.ClientConfig()
			cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(certs[broken.Load()]), nil }
			return testbed.StartServer(t, testbed.TLS(ca.MutualConfig("127.0.0.1"))), []nats.Option{nats.Secure(cfg)}, broken.Store
		}},
	} {
		for _, withHandler := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s, opts, setBroken := tc.start(t)
				var reported, attempts list[error]
				opts = append(opts, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { reported.add(err) }))
				if withHandler {
					opts = append(opts, nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { attempts.add(err) }))
				}
				dead := testbed.DeadURL(t)
				cfg := inOrder(at(s.URL()), at(dead))
				cfg.MaxBackoff = time.Millisecond
				failed := failures(&cfg)
				c := connect(t, cfg, opts...)
				echo := subscribe(t, c)

				setBroken(true)
				require.NoError(t, c.ForceReconnect())
				testbed.Eventually(t, func() bool { return len(failed.all()) > 20 && len(reported.all()) > 0 })
				require.ErrorIs(t, c.LastError(), tc.want)
				setBroken(false)
				awaitServer(t, c, s)
				echo()
				require.NoError(t, c.LastError())
				require.Len(t, reported.all(), 1)
				require.ErrorIs(t, reported.all()[0], tc.want)
				if withHandler {
					testbed.Eventually(t, func() bool { return len(attempts.all()) > 10 })
					assert.ErrorContains(t, errors.Join(attempts.all()[2:]...), dead, "the handler hears of each attempt as it was")
				}
			})
		}
	}
}

func TestAServerThatDropsTheClientComesAfterItsPeers(t *testing.T) {
	t.Parallel()
	for name, drop := range map[string]func(*natsconn.Conn, *testbed.Server) error{
		"ForceReconnect": func(c *natsconn.Conn, _ *testbed.Server) error { return c.ForceReconnect() },
		"a kick": func(c *natsconn.Conn, s *testbed.Server) error {
			id, err := c.GetClientID()
			return errors.Join(err, s.DisconnectClientByID(id))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := testbed.StartCluster(t, 2).Servers()
			c := connectURL(t, servers[0].URL())
			for i := range 4 {
				require.NoError(t, drop(c, servers[i%2]))
				awaitServer(t, c, servers[(i+1)%2])
			}
			assert.EqualValues(t, 4, c.Stats().Reconnects)
		})
	}
}

func TestAFullServerSendsTheClientToItsPeer(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	start := func(opts ...testbed.Option) (full, peer *testbed.Server) {
		cluster := testbed.StartCluster(t, 1, opts...)
		full = cluster.Add(func(o *server.Options) { o.MaxConn = -1 })
		return full, cluster.Servers()[0]
	}
	full, peer := start()
	assert.Equal(t, peer.ID(), connectURL(t, full.URL()).ConnectedServerId())

	cfg := inOrder(at(full.URL()))
	cfg.Gossip.Mode = infogossip.Off
	require.ErrorIs(t, failure(t, cfg), nats.ErrMaxConnectionsExceeded)

	full, _ = start(testbed.TLS(ca.ServerConfig("127.0.0.1")))
	search, _ := errors.AsType[*failover.ConnectError](failure(t, inOrder(at(full.URL())), nats.Secure(ca.ClientConfig())))
	assert.Len(t, search.Attempts, 1, "an INFO ahead of TLS is not believed")
}

func TestAStubThatAnswersOnePing(t *testing.T) {
	t.Parallel()
	for _, info := range []string{`{}`, `{"server_id":"stub","version":"2.15.0","max_payload":1048576}`} {
		next := make(chan string, 1)
		stub := testbed.StartPeer(t, func(conn net.Conn) {
			_, _ = io.WriteString(conn, "INFO "+info+"\r\n")
			lines := bufio.NewScanner(conn)
			for lines.Scan() && lines.Text() != "PING" {
				continue
			}
			_, _ = io.WriteString(conn, "PONG\r\n")
			lines.Scan()
			next <- lines.Text()
		})
		_, err := connectURL(t, stub.URL()).SubscribeSync("a")
		require.NoError(t, err)
		assert.Equal(t, "SUB a  1", testbed.Receive(t, next))
	}
}

func TestTheImmediateRoundIsNoneOfMaxReconnects(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t)
	paused, resume := make(chan struct{}), make(chan struct{})
	c := connectURL(t, s.URL(), nats.MaxReconnects(1), nats.CustomReconnectDelay(func(int) time.Duration {
		close(paused)
		<-resume
		return 0
	}))
	s.Stop()
	testbed.Receive(t, paused)
	s.Restart()
	close(resume)
	awaitServer(t, c, s)
}

func TestConnectURLTakesWhatNatsConnectTakes(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t, testbed.UserPassword("app", "secret"))
	_, port, _ := net.SplitHostPort(s.HostPort())
	for _, url := range []string{
		"tcp://127.0.0.1:PORT", "http://127.0.0.1:PORT/", "NATS://localhost:PORT", "nats://127.0.0.1:PORT/app", "127.0.0.1:PORT/app",
		"nats://127.0.0.1:PORT?timeout=5#x", ":PORT", "nats://:PORT", "nats://app:secret@:PORT", " tcp://:PORT/a , ,",
	} {
		url = strings.Replace(url, "PORT", port, 1)
		plainConnect(t, url, nats.UserInfo("app", "secret"))
		assert.Equal(t, s.ID(), connectURL(t, url, nats.UserInfo("app", "secret")).ConnectedServerId(), url)
	}
}

func TestASourceURLPointsToSourceConnect(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"etcd://root:secret@127.0.0.1:2379/nats", "Consul+TLS://127.0.0.1/nats", "kubernetes:///ns/nats", "dns+srv://a", "file:servers.txt"} {
		_, err := natsconn.ConnectURL(url)
		require.ErrorContains(t, err, "source.Connect", url)
		assert.NotContains(t, err.Error(), "secret")
	}
	s := testbed.StartServer(t)
	dialer := nats.SetCustomDialer(dialerFunc(func(string) (net.Conn, error) { return net.Dial("tcp", s.HostPort()) }))
	connectURL(t, "consul:4222", dialer, nats.SkipHostLookup())
}

func TestAHangUpAfterTheTLSHandshakeIsATLSError(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	proxy := testbed.StartPeer(t, func(conn net.Conn) {
		secured := tls.Server(conn, ca.ServerConfig("127.0.0.1"))
		_ = secured.Handshake()
		_ = secured.Close()
	})
	opts := []nats.Option{nats.Secure(ca.ClientConfig()), nats.TLSHandshakeFirst()}
	_, control := nats.Connect(proxy.URL(), opts...)
	for _, err := range []error{control, failure(t, inOrder(at(proxy.URL())), opts...)} {
		require.ErrorIs(t, err, nats.ErrTLS)
		require.ErrorIs(t, err, io.EOF)
	}
}

func TestAnInvalidOptionGivesTheBareError(t *testing.T) {
	t.Parallel()
	url := testbed.StartServer(t).URL()
	jwt := func() (string, error) { return "jwt", nil }
	for _, option := range []nats.Option{
		nats.Timeout(-1),
		nats.Nkey("key", nil),
		func(o *nats.Options) error { o.Nkey = "key"; return nil },
		func(o *nats.Options) error { o.Nkey, o.UserJWT = "key", jwt; return nil },
		func(o *nats.Options) error { o.Token, o.TokenHandler = "a", func() string { return "b" }; return nil },
	} {
		_, want := nats.Connect(url, option)
		require.Error(t, want)
		_, got := natsconn.ConnectURL(url, option)
		assert.Same(t, want, got)
		_, got = nats.Connect(url, natsconn.Option(natsconn.Config{}), option)
		assert.Same(t, want, got)
	}
}
