package natsconn_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
)

// frontDoor starts a reverse proxy to s that shows each request to see first,
// and returns its ws URL.
func frontDoor(t *testing.T, s *testbed.Server, see func(*http.Request)) string {
	t.Helper()
	door := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		see(r.Out)
		r.Out.URL.Scheme, r.Out.URL.Host = "http", s.WebSocketHostPort()
	}})
	t.Cleanup(door.Close)
	return "ws://" + door.Listener.Addr().String()
}

// answering starts a peer that answers an HTTP request with response.
func answering(t *testing.T, response string) *testbed.Peer {
	t.Helper()
	return testbed.StartPeer(t, func(conn net.Conn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.WriteString(conn, response)
		}
	})
}

func requireStage(t *testing.T, stage failover.Stage, err error) {
	t.Helper()
	attempt, ok := errors.AsType[*failover.AttemptError](err)
	require.True(t, ok, err)
	require.Equal(t, stage, attempt.Stage, err)
}

func requireStatus(t *testing.T, code int, err error) {
	t.Helper()
	status, ok := errors.AsType[*failover.StatusError](err)
	require.True(t, ok, err)
	require.Equal(t, code, status.Code)
	require.ErrorContains(t, err, fmt.Sprint("HTTP ", code, " ", http.StatusText(code)))
}

func TestUpgradeRequest(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t, testbed.WebSocket(t))
	requests := make(chan *http.Request, 2)
	url := frontDoor(t, s, func(r *http.Request) {
		requests <- r.Clone(t.Context())
		r.Header.Del("Nats-No-Masking")
	})
	var calls atomic.Int32
	cfg := inOrder(at(url + "/a%2Fb/nats?key=1"))
	cfg.Defaults = webSocket(discovery.WebSocket{
		NoMasking: true,
		Header:    http.Header{"host": {"edge.test"}, "X-Site": {"a", "b"}, "x-token": {"stale"}},
		GetHeader: func(context.Context, discovery.Server) (http.Header, error) {
			return http.Header{"X-Token": {fmt.Sprint(calls.Add(1))}}, nil
		},
	})
	c := connect(t, cfg)
	subscribe(t, c)()
	assert.Equal(t, failover.Transport{WebSocket: true}, c.Snapshot().Transport, "the server never saw the request for no masking")

	r := testbed.Receive(t, requests)
	assert.Equal(t, "/a%2Fb/nats?key=1", r.RequestURI)
	assert.Equal(t, "edge.test", r.Host)
	assert.Equal(t, []string{"a", "b"}, r.Header["X-Site"])
	assert.Equal(t, []string{"1"}, r.Header["X-Token"])
	require.NoError(t, c.ForceReconnect())
	assert.Equal(t, []string{"2"}, testbed.Receive(t, requests).Header["X-Token"])
}

func TestWebSocketOptions(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t, testbed.WebSocket(t, testbed.WebSocketCompression()))
	header := http.Header{"X-Site": {"a"}}
	for _, headers := range []nats.Option{
		nats.WebSocketConnectionHeaders(header),
		nats.WebSocketConnectionHeadersHandler(func() (http.Header, error) { return header, nil }),
	} {
		tap, url := tapped(t, s)
		c := connectURL(t, url+"/old?key=1", headers, nats.Compression(true), nats.ProxyPath("new/"))
		req, _ := onTheWire(t, tap)
		assert.Equal(t, "/new/?key=1", req.RequestURI)
		assert.Equal(t, "a", req.Header.Get("X-Site"))
		assert.True(t, c.Snapshot().Transport.Compression)

		cfg := inOrder(at(url))
		cfg.Defaults = webSocket(discovery.WebSocket{Header: header, Path: "/p"})
		require.ErrorContains(t, failure(t, cfg, headers), "conflicts with Config.Defaults.WebSocket.Header")
		require.ErrorContains(t, failure(t, cfg, nats.ProxyPath("q")), "conflicts with Config.Defaults.WebSocket.Path")
	}

	dead := strings.Replace(testbed.DeadURL(t), "nats", "ws", 1)
	assert.Equal(t, s.WebSocketURL(), connectURL(t, dead+","+s.WebSocketHostPort()).ConnectedUrl(), "a bare address")
}

func TestFailedUpgrade(t *testing.T) {
	t.Parallel()
	refusing := answering(t, "HTTP/1.1 403 s3cret\r\n\r\ns3cret")
	err := failure(t, inOrder(at("ws://"+refusing.HostPort()+"?key=s3cret")))
	requireStage(t, failover.StageUpgrade, err)
	requireStatus(t, http.StatusForbidden, err)
	assert.NotContains(t, err.Error(), "s3cret")

	endless := answering(t, "HTTP/1.1 101 OK\r\nX: "+strings.Repeat("x", 100<<10))
	require.ErrorContains(t, failure(t, inOrder(at("ws://"+endless.HostPort()))), "upgrade: the HTTP response is longer")
	require.ErrorContains(t, failure(t, inOrder(at("ws://"+testbed.StartServer(t).HostPort()))), "is this a WebSocket port?")

	untrusted := testbed.StartServer(t, testbed.WebSocket(t, testbed.WebSocketTLS(testbed.NewCA(t).ServerConfig("127.0.0.1"))))
	requireStage(t, failover.StageTLS, failure(t, inOrder(at(untrusted.WebSocketURL()))))
}

func TestBadTransportSettings(t *testing.T) {
	t.Parallel()
	peer := testbed.StartSilent(t)
	header := func(name, value string) discovery.Settings {
		return webSocket(discovery.WebSocket{Header: http.Header{name: {value}}})
	}
	proxy := func(p discovery.Proxy) discovery.Settings { return discovery.Settings{Proxy: &p} }
	for want, settings := range map[string]discovery.Settings{
		"header X-A has a line break": header("X-A", "s3cret\r\nX-B: 1"),
		"a header's name":             header("Authorization: s3cret", ""),
		"Sec-Websocket-Key is reserv": header("sec-websocket-key", "s3cret"),
		"in the path":                 webSocket(discovery.WebSocket{Path: "/s3cret\r\n"}),
		"header X-C has a line break": webSocket(discovery.WebSocket{GetHeader: func(context.Context, discovery.Server) (http.Header, error) {
			return http.Header{"X-C": {"s3cret\n"}}, nil
		}}),
		"must be http or https": proxy(discovery.Proxy{URL: "socks5://u:s3cret@" + peer.HostPort()}),
		"is malformed":          proxy(discovery.Proxy{URL: "http://u:s3cret/@" + peer.HostPort()}),
		"has no host":           proxy(discovery.Proxy{Password: "s3cret"}),
		"is set too":            proxy(discovery.Proxy{URL: "u:s3cret@" + peer.HostPort(), User: "v"}),
	} {
		cfg := inOrder(at("ws://" + peer.HostPort()))
		cfg.Defaults = settings
		err := failure(t, cfg)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
	assert.Zero(t, peer.Accepted())
}

func TestProxy(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	cert := ca.ServerConfig("hub.invalid")
	plain := testbed.StartServer(t, testbed.WebSocket(t))
	secure := testbed.StartServer(t, testbed.TLS(cert), testbed.WebSocket(t, testbed.WebSocketTLS(cert)))
	for transport, url := range map[string]string{
		"tcp": plain.URL(), "ws": plain.WebSocketURL(), "tls": "tls://" + secure.HostPort(), "wss": secure.WebSocketURL(),
	} {
		proxy := testbed.StartConnectProxy(t, "user", "p@ss:word")
		url = strings.Replace(url, "127.0.0.1", "hub.invalid", 1)
		cfg := inOrder(at(url))
		cfg.Defaults.Proxy = &discovery.Proxy{URL: "user:p%40ss:word@" + proxy.HostPort()}
		if transport == "tls" || transport == "wss" {
			cfg.Defaults.TLS = ca.ClientConfig()
		}
		c := connect(t, cfg)
		subscribe(t, c)()
		assert.Equal(t, transport+"+proxy", c.Snapshot().Transport.String())
		_, hostPort, _ := strings.Cut(url, "://")
		assert.Equal(t, []string{hostPort}, proxy.Targets())
	}

	cfg := inOrder(with(plain.URL(), discovery.Settings{Proxy: &discovery.Proxy{}}))
	cfg.Defaults.Proxy = &discovery.Proxy{URL: testbed.StartSilent(t).HostPort()}
	assert.False(t, connect(t, cfg).Snapshot().Transport.Proxy, "the server's own group replaces the default")
}

func TestHTTPSProxy(t *testing.T) {
	t.Parallel()
	ca, s, proxy := testbed.NewCA(t), testbed.StartServer(t), testbed.StartConnectProxy(t, "u", "p")
	cert := ca.ServerConfig("127.0.0.1")
	terminator := testbed.StartPeer(t, func(conn net.Conn) {
		back, err := net.Dial("tcp", proxy.HostPort())
		if err != nil {
			t.Error(err)
			return
		}
		front, done := tls.Server(conn, cert), make(chan struct{})
		go func() {
			defer close(done)
			_, _ = io.Copy(front, back)
		}()
		_, _ = io.Copy(back, front)
		back.Close()
		<-done
	})
	settings := discovery.Proxy{URL: "https://" + terminator.HostPort(), User: "u", Password: "p"}
	requireStage(t, failover.StageProxy, failure(t, inOrder(with(s.URL(), discovery.Settings{Proxy: &settings}))))
	settings.TLS = ca.ClientConfig()
	c := connect(t, inOrder(with(s.URL(), discovery.Settings{Proxy: &settings})))
	subscribe(t, c)()
	assert.Equal(t, failover.Transport{Proxy: true}, c.Snapshot().Transport)
}

func TestProxyFailures(t *testing.T) {
	t.Parallel()
	through := func(proxy string) error {
		err := failure(t, inOrder(with(testbed.DeadURL(t), discovery.Settings{
			Proxy: &discovery.Proxy{URL: strings.TrimPrefix(proxy, "nats://"), User: "u", Password: "s3cret"},
		})))
		requireStage(t, failover.StageProxy, err)
		assert.NotContains(t, err.Error(), "s3cret")
		assert.NotContains(t, err.Error(), base64.StdEncoding.EncodeToString([]byte("u:s3cret")))
		return err
	}
	requireStatus(t, http.StatusProxyAuthRequired, through(testbed.StartConnectProxy(t, "u", "other").URL()))
	requireStatus(t, http.StatusBadGateway, through(testbed.StartConnectProxy(t, "u", "s3cret").URL()))
	require.ErrorContains(t, through(testbed.DeadURL(t)), "refused")
	require.ErrorContains(t, through(testbed.StartServer(t).URL()), "did not answer as an HTTP proxy")
	require.ErrorContains(t, through(answering(t, "HTTP/1.1 200 "+strings.Repeat("x", 20<<10)).URL()), "is longer than")
}

func TestWebSocketGossip(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 2, testbed.WebSocket(t)).Servers()
	door := frontDoor(t, nodes[0], func(*http.Request) {})

	rewriting := inOrder(at(door))
	rewriting.Gossip.Rewrite = func(s discovery.Server) discovery.Server { return s }
	rewritten := connect(t, rewriting)
	testbed.Eventually(t, func() bool { return len(rewritten.DiscoveredServers()) == 2 })

	behind := connect(t, inOrder(at(door)))
	direct := connect(t, inOrder(with(nodes[0].WebSocketURL()+"/nats", webSocket(discovery.WebSocket{NoMasking: true}))))
	echo := subscribe(t, direct)
	testbed.Eventually(t, func() bool { return len(direct.DiscoveredServers()) > 0 })
	assert.Equal(t, []string{nodes[1].WebSocketURL() + "/nats"}, direct.DiscoveredServers())
	require.NoError(t, behind.Flush())
	assert.Equal(t, []string{door}, behind.Servers())
	behind.Close()

	nodes[0].Stop()
	awaitServer(t, direct, nodes[1])
	echo()
	assert.Equal(t, "ws+no-masking", direct.Snapshot().Transport.String())
}
