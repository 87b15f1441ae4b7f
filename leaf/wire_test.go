package leaf_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
)

func TestWire(t *testing.T) {
	t.Parallel()
	type wireCase struct {
		name               string
		secure             bool
		ask                discovery.WebSocket
		hubWillNotCompress bool
		strip              string
		compressed, masked bool
	}
	cases := []wireCase{
		{name: "hub with compression off", ask: discovery.WebSocket{Compression: true}, hubWillNotCompress: true, masked: true},
		{name: "proxy strips the no-masking header", ask: discovery.WebSocket{NoMasking: true}, strip: "Nats-No-Masking", masked: true},
	}
	for _, secure := range []bool{false, true} {
		for _, compressed := range []bool{false, true} {
			for _, masked := range []bool{false, true} {
				cases = append(cases, wireCase{
					name:   fmt.Sprintf("tls=%t,compressed=%t,masked=%t", secure, compressed, masked),
					ask:    discovery.WebSocket{Compression: compressed, NoMasking: !masked},
					secure: secure, compressed: compressed, masked: masked,
				})
			}
		}
	}
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			var serverTLS, clientTLS *tls.Config
			if tc.secure {
				ca := testbed.NewCA(t)
				serverTLS, clientTLS = ca.ServerConfig(), ca.ClientConfig()
			}
			hub := startHub(t, serverTLS, wsCompression(!tc.hubWillNotCompress))
			tap := &tap{serverTLS: serverTLS, clientTLS: clientTLS, strip: tc.strip}
			node := start(t, quiet(), to(discovery.Server{
				URL:      tap.start(t, hub.WebSocketURL()),
				Settings: discovery.Settings{TLS: clientTLS, WebSocket: &tc.ask},
			}))
			requireLinked(t, connect(t, node.ClientURL()), connect(t, hub.URL()))

			assert.Equal(t, "/leafnode", *tap.path.Load())
			assert.EqualValues(t, 1, tap.links.Load(), "links")
			assert.Equal(t, tc.masked, tap.up.masked.Load() > 0, "masked frames from the leaf")
			assert.Equal(t, !tc.masked, tap.up.unmasked.Load() > 0, "unmasked frames from the leaf")
			assert.Equal(t, tc.compressed, tap.up.compressed.Load() > 0, "compressed frames from the leaf")
			assert.Equal(t, tc.compressed, tap.down.compressed.Load() > 0, "compressed frames from the hub")
			want := failover.Transport{TLS: tc.secure, WebSocket: true, Compression: tc.compressed, NoMasking: !tc.masked}
			assert.Equal(t, want, node.Snapshots()[0].Transport)
		})
	}
}

func TestPathEndsInLeafnodeOnce(t *testing.T) {
	t.Parallel()
	for path, want := range map[string]string{
		"/":                  "/leafnode",
		"/nats":              "/nats/leafnode",
		"/nats/":             "/nats/leafnode",
		"/nats/leafnode":     "/nats/leafnode",
		"/nats?site=harbour": "/nats/leafnode?site=harbour",
	} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			hub, tap := startHub(t, nil), new(tap)
			start(t, quiet(), to(at(tap.start(t, hub.WebSocketURL())+path)))
			testbed.Eventually(t, func() bool { return hub.NumLeafNodes() == 1 })
			assert.Equal(t, want, *tap.path.Load())
		})
	}
}

// tap is a reverse proxy that parses every frame, and so also ends a link that
// is not valid WebSocket.
type tap struct {
	serverTLS, clientTLS *tls.Config
	strip                string // a request header to remove

	path     atomic.Pointer[string]
	links    atomic.Int32
	up, down frames
}

type frames struct{ masked, unmasked, compressed atomic.Int32 }

// start returns the URL that leads to hubURL.
func (p *tap) start(t *testing.T, hubURL string) string {
	t.Helper()
	u, err := url.Parse(hubURL)
	require.NoError(t, err)
	peer := testbed.StartPeer(t, func(leaf net.Conn) {
		hub, err := new(net.Dialer).DialContext(t.Context(), "tcp", u.Host)
		if err != nil {
			return
		}
		if p.serverTLS != nil {
			cfg := p.clientTLS.Clone()
			cfg.ServerName = u.Hostname()
			leaf, hub = tls.Server(leaf, p.serverTLS), tls.Client(hub, cfg)
		}
		p.serve(leaf, hub)
	})
	return u.Scheme + "://" + peer.HostPort()
}

func (p *tap) serve(leaf, hub net.Conn) {
	defer hub.Close()
	fromLeaf, fromHub := bufio.NewReader(leaf), bufio.NewReader(hub)
	req, err := http.ReadRequest(fromLeaf)
	if err != nil {
		return
	}
	p.links.Add(1)
	p.path.Store(&req.RequestURI)
	req.Header.Del(p.strip)
	if req.Write(hub) != nil {
		return
	}
	for line := ""; line != "\r\n"; {
		if line, err = fromHub.ReadString('\n'); err != nil {
			return
		}
		if _, err := io.WriteString(leaf, line); err != nil {
			return
		}
	}
	var wg sync.WaitGroup
	wg.Go(func() { p.up.pass(hub, fromLeaf) })
	p.down.pass(leaf, fromHub)
	wg.Wait()
}

func (f *frames) pass(dst io.WriteCloser, src io.Reader) {
	defer dst.Close()
	for {
		h, err := ws.ReadHeader(src)
		if err != nil || h.OpCode.IsReserved() {
			return
		}
		if h.Masked {
			f.masked.Add(1)
		} else {
			f.unmasked.Add(1)
		}
		if h.Rsv1() {
			f.compressed.Add(1)
		}
		if ws.WriteHeader(dst, h) != nil {
			return
		}
		if _, err := io.CopyN(dst, src, h.Length); err != nil {
			return
		}
	}
}
