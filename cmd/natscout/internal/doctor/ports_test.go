package doctor

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
)

func TestWrongPort(t *testing.T) {
	ca := testbed.NewCA(t)
	plain := testbed.StartCluster(t, 1, testbed.WebSocket(t), testbed.LeafPort(t), func(o *server.Options) {
		o.HTTPHost, o.HTTPPort = "127.0.0.1", -1
	}).Servers()[0]
	gateway := testbed.StartServer(t, func(o *server.Options) {
		o.Gateway = server.GatewayOpts{Name: "east", Host: "127.0.0.1", Port: -1}
	})
	routed := testbed.StartCluster(t, 1, func(o *server.Options) { o.Cluster.TLSConfig = ca.MutualConfig() }).Servers()[0]
	secure := testbed.StartServer(t, testbed.TLSFirst(ca.ServerConfig()),
		testbed.WebSocket(t, testbed.WebSocketTLS(ca.ServerConfig())), testbed.LeafPort(t, testbed.LeafTLS(ca.ServerConfig())),
		func(o *server.Options) { o.HTTPHost, o.HTTPSPort = "127.0.0.1", -1 })
	mutual := testbed.StartServer(t, testbed.TLSFirst(ca.MutualConfig()))
	web := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(web.Close)
	ssh := testbed.StartPeer(t, func(c net.Conn) { fmt.Fprint(c, "SSH-2.0\r\n") })

	tests := []struct {
		name, scheme, hostPort string
		first                  bool
		want                   Code
	}{
		{name: "monitoring", scheme: "nats", hostPort: plain.MonitorAddr().String(), want: MonitoringPort},
		{name: "monitoring as ws", scheme: "ws", hostPort: plain.MonitorAddr().String(), want: MonitoringPort},
		{name: "monitoring with TLS", scheme: "nats", hostPort: secure.MonitorAddr().String(), want: MonitoringPort},
		{name: "route", scheme: "nats", hostPort: plain.ClusterAddr().String(), want: RoutePort},
		{name: "route with mutual TLS", scheme: "nats", hostPort: routed.ClusterAddr().String(), want: TLSFirstRequired},
		{name: "web server as ws", scheme: "ws", hostPort: web.Listener.Addr().String(), want: UpgradeFailed},
		{name: "gateway", scheme: "nats", hostPort: gateway.GatewayAddr().String(), want: GatewayPort},
		{name: "leaf", scheme: "nats", hostPort: plain.LeafHostPort(), want: LeafPort},
		{name: "leaf with untrusted TLS", scheme: "nats", hostPort: secure.LeafHostPort(), want: LeafPort},
		{name: "ws as nats", scheme: "nats", hostPort: plain.WebSocketHostPort(), want: WebSocketPort},
		{name: "ws as wss", scheme: "wss", hostPort: plain.WebSocketHostPort(), want: WebSocketPort},
		{name: "wss as ws", scheme: "ws", hostPort: secure.WebSocketHostPort(), want: WebSocketPort},
		{name: "wss as nats", scheme: "nats", hostPort: secure.WebSocketHostPort(), want: WebSocketPort},
		{name: "client as ws", scheme: "ws", hostPort: plain.HostPort(), want: ClientPort},
		{name: "TLS first", scheme: "nats", hostPort: secure.HostPort(), want: TLSFirstRequired},
		{name: "mutual TLS first", scheme: "tls", hostPort: mutual.HostPort(), want: TLSFirstRequired},
		{name: "not TLS first", scheme: "nats", hostPort: plain.HostPort(), first: true, want: TLSFirstNotOffered},
		{name: "web server", scheme: "nats", hostPort: web.Listener.Addr().String(), want: HTTPPort},
		{name: "other protocol", scheme: "nats", hostPort: ssh.HostPort(), want: NotNATS},
		{name: "silence", scheme: "nats", hostPort: testbed.StartSilent(t).HostPort(), want: NoGreeting},
	}
	// Most wait out a timeout, so all run at once, whatever the number of cores.
	done := make(chan bool)
	for _, tt := range tests {
		go func() {
			done <- t.Run(tt.name, func(t *testing.T) {
				tap := testbed.StartProxy(t, tt.hostPort)
				tap.Record()
				settings := discovery.Settings{Login: &discovery.Login{Token: "s3cret"}, TLSFirst: tt.first}
				requireFault(t, examineOne(t, tt.scheme+"://"+tap.HostPort(), settings), tt.want)
				assert.NotContains(t, string(tap.Sent()), "CONNECT")
				assert.NotContains(t, string(tap.Sent()), "s3cret")
			})
		}()
	}
	for range tests {
		<-done
	}
}

func TestTLSFirstIsConfirmedWithoutALogin(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	auth := &countingAuth{calls: make(chan struct{}, 8)}
	s := testbed.StartServer(t, testbed.TLSFirst(ca.ServerConfig()), func(o *server.Options) { o.CustomClientAuthentication = auth })
	settings := discovery.Settings{TLS: ca.ClientConfig(), Login: &discovery.Login{Token: "s3cret"}}

	requireFault(t, examineOne(t, s.URL(), settings), TLSFirstRequired)
	assert.Empty(t, auth.calls)

	settings.TLSFirst = true
	got := examineOne(t, s.URL(), settings)
	assert.Equal(t, OK, got.Status)
	assert.Len(t, auth.calls, 1)
	assert.Equal(t, "[tcp tls info login]", fmt.Sprint(got.Passed))
	assert.Equal(t, tls.VersionName(tls.VersionTLS13), got.TLS.Version)
}

// countingAuth admits every login, and counts them.
type countingAuth struct{ calls chan struct{} }

func (a *countingAuth) Check(server.ClientAuthentication) bool {
	a.calls <- struct{}{}
	return true
}
