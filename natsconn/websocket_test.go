package natsconn_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/gobwas/ws"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/websocket"
)

func webSocket(w discovery.WebSocket) discovery.Settings { return discovery.Settings{WebSocket: &w} }

// tapped returns a recording proxy to the server's WebSocket port, and its URL.
func tapped(t *testing.T, s *testbed.Server) (*testbed.Proxy, string) {
	t.Helper()
	p := testbed.StartProxy(t, s.WebSocketHostPort())
	p.Record()
	return p, "ws://" + p.HostPort()
}

// onTheWire returns the upgrade request and the whole frames that a client sent.
func onTheWire(t *testing.T, p *testbed.Proxy) (req *http.Request, frames []ws.Header) {
	t.Helper()
	in := bufio.NewReader(bytes.NewReader(p.Sent()))
	req, err := http.ReadRequest(in)
	require.NoError(t, err)
	for {
		f, err := ws.ReadFrame(in) //nolint:staticcheck // the frames are our own
		if err != nil {
			return req, frames
		}
		frames = append(frames, f.Header)
	}
}

func TestSchemesMixInOneList(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	cert, trust := ca.ServerConfig("127.0.0.1"), discovery.Settings{TLS: ca.ClientConfig()}
	servers := []*testbed.Server{
		testbed.StartServer(t, testbed.WebSocket(t)),
		testbed.StartServer(t, testbed.TLS(cert)),
		testbed.StartServer(t, testbed.WebSocket(t, testbed.WebSocketTLS(cert)), testbed.Token("wss")),
		testbed.StartServer(t),
	}
	cfg := inOrder(at(servers[0].WebSocketURL()), with("tls://"+servers[1].HostPort(), trust),
		with("wss://wss@"+servers[2].WebSocketHostPort(), trust), at(servers[3].URL()))
	connected := make(chan failover.Connected, len(servers))
	cfg.OnEvent = func(e failover.Event) {
		if e, ok := e.(failover.Connected); ok {
			connected <- e
		}
	}
	c := connect(t, cfg)
	echo := subscribe(t, c)
	for i, transport := range []string{"ws", "tls", "wss", "tcp"} {
		awaitServer(t, c, servers[i])
		echo()
		assert.Equal(t, transport, c.Snapshot().Transport.String())
		assert.Contains(t, testbed.Receive(t, connected).String(), " transport="+transport+" ")
		_, err := c.TLSConnectionState()
		assert.Equal(t, transport == "tls" || transport == "wss", err == nil)
		servers[i].Stop()
	}
}

func TestWebSocketNegotiation(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ offer, serverCompresses, noMasking bool }{
		{false, true, false}, {false, true, true}, {true, true, false}, {true, true, true}, {true, false, false},
	} {
		t.Run(fmt.Sprintf("%+v", tt), func(t *testing.T) {
			t.Parallel()
			s := testbed.StartServer(t, testbed.WebSocket(t), func(o *server.Options) { o.Websocket.Compression = tt.serverCompresses })
			tap, url := tapped(t, s)
			c := connect(t, inOrder(with(url, webSocket(discovery.WebSocket{Compression: tt.offer, NoMasking: tt.noMasking}))))
			payload := bytes.Repeat([]byte("legible "), 1000)
			burst(t, c.Conn, payload)

			compressed := tt.offer && tt.serverCompresses
			assert.Equal(t, failover.Transport{WebSocket: true, Compression: compressed, NoMasking: tt.noMasking}, c.Snapshot().Transport)
			_, frames := onTheWire(t, tap)
			deflated, keys := false, map[[4]byte]bool{}
			for _, h := range frames {
				assert.Equal(t, !tt.noMasking, h.Masked)
				deflated, keys[h.Mask] = deflated || h.Rsv1(), true
			}
			assert.Equal(t, compressed, deflated)
			assert.Equal(t, compressed, len(tap.Sent()) < len(payload))
			assert.Equal(t, tt.noMasking && !compressed, bytes.Contains(tap.Sent(), payload))
			if !tt.noMasking {
				assert.Len(t, keys, len(frames), "each frame has a key of its own")
			}
		})
	}
}

// burst publishes payloads without a pause, and checks that they come back.
func burst(t *testing.T, nc *nats.Conn, payloads ...[]byte) {
	t.Helper()
	sub, err := nc.SubscribeSync("burst")
	require.NoError(t, err)
	for _, p := range payloads {
		require.NoError(t, nc.Publish("burst", p))
	}
	for i, p := range payloads {
		msg, err := sub.NextMsg(testbed.Patience)
		require.NoError(t, err)
		require.True(t, bytes.Equal(p, msg.Data), "message %d differs", i)
	}
	require.Zero(t, nc.Stats().Reconnects)
}

// assorted returns payloads of up to most bytes. Every other one compresses.
func assorted(t *testing.T, most int) (payloads [][]byte) {
	t.Helper()
	sizes := []int{most, most, 0, 1, 125, 126, 4096, 65535, 65536, 65537, most - 1}
	for i := range 300 {
		sizes = append(sizes, i*7)
	}
	for i, size := range sizes {
		p := make([]byte, min(size, most))
		_, err := io.ReadFull(rand.Reader, p[:len(p)/(1+i%2*15)])
		require.NoError(t, err)
		payloads = append(payloads, p)
	}
	return payloads
}

func TestWebSocketBursts(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	for _, maxPayload := range []int32{1 << 20, 512} {
		for i := range 8 {
			secure, settings := i&4 != 0, webSocket(discovery.WebSocket{Compression: i&1 != 0, NoMasking: i&2 != 0})
			t.Run(fmt.Sprint(maxPayload, settings, secure), func(t *testing.T) {
				t.Parallel()
				port := []testbed.Option{testbed.WebSocketCompression()}
				if secure {
					port, settings.TLS = append(port, testbed.WebSocketTLS(ca.ServerConfig("127.0.0.1"))), ca.ClientConfig()
				}
				s := testbed.StartServer(t, testbed.WebSocket(t, port...), func(o *server.Options) { o.MaxPayload = maxPayload })
				burst(t, connect(t, inOrder(with(s.WebSocketURL(), settings))).Conn, assorted(t, int(maxPayload))...)
			})
		}
	}
}

func TestWebSocketKeepsToTheAccountsMaxPayload(t *testing.T) {
	t.Parallel()
	opts, err := server.ProcessConfigFile(writeFile(t, []byte(
		`accounts { small { users: [{user: u, password: p}], limits { max_payload: 512 } } }`)))
	require.NoError(t, err)
	s := testbed.StartServer(t, testbed.WebSocket(t, testbed.WebSocketCompression()),
		func(o *server.Options) { o.Accounts, o.Users = opts.Accounts, opts.Users })
	c := connectURL(t, s.WebSocketURL(), nats.UserInfo("u", "p"), nats.Compression(true))
	require.EqualValues(t, 512, c.MaxPayload())
	burst(t, c.Conn, assorted(t, 512)...)
}

func TestFragmentedGreetingThenOversizeFrame(t *testing.T) {
	t.Parallel()
	peer := testbed.StartPeer(t, func(conn net.Conn) {
		// The client's error shows any failure here.
		_, _ = ws.Upgrade(conn)
		_ = ws.WriteFrame(conn, ws.NewFrame(ws.OpBinary, false, []byte("IN")))
		_ = ws.WriteFrame(conn, ws.NewPingFrame(nil))
		_ = ws.WriteFrame(conn, ws.NewFrame(ws.OpContinuation, true, []byte("FO {}\r\n")))
		_ = ws.WriteHeader(conn, ws.Header{Fin: true, OpCode: ws.OpBinary, Length: 1 << 40})
	})
	err := failure(t, inOrder(at("ws://"+peer.HostPort())))
	requireStage(t, failover.StageLogin, err)
	require.ErrorIs(t, err, websocket.ErrTooLarge)
}
