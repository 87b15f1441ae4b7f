package doctor

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
)

func examineHubs(t *testing.T, s discovery.Settings, urls ...string) *Report {
	t.Helper()
	cfg := from(static.New(urls...))
	cfg.Defaults, cfg.Timeout = s, clientTimeout
	r, err := Examine(t.Context(), Options{Config: cfg, Timeout: 2 * testbed.Patience, Leaf: true})
	require.NoError(t, err)
	return r
}

func TestOneHubLeadsToItsCluster(t *testing.T) {
	hubs := testbed.StartCluster(t, 2, testbed.WebSocket(t), testbed.LeafPort(t, testbed.LeafUserPassword("edge", "s3cret"), func(o *server.Options) {
		o.LeafNode.MinVersion = "2.10.0"
		o.LeafNode.Compression.Mode = server.CompressionS2Auto
	})).Servers()
	login := discovery.Settings{Login: &discovery.Login{User: "edge", Password: "s3cret"}}
	var r *Report
	testbed.Eventually(t, func() bool {
		r = examineHubs(t, login, hubs[0].LeafURL())
		return len(r.Servers) == 2
	})
	assert.Equal(t, Healthy, r.Verdict)
	assert.Equal(t, hubs[1].LeafURL(), r.Servers[1].URL)
	assert.Equal(t, hubs[1].ID(), r.Servers[1].Info.ID)
	assert.Empty(t, r.Findings)

	r = examineHubs(t, login, hubs[0].WebSocketURL())
	assert.Equal(t, Healthy, r.Verdict)
	assert.Equal(t, []Code{GossipIgnored}, codes(r.Servers[0].Findings), "a hub announces only its peers' WebSocket ports")

	requireFault(t, examineHubs(t, discovery.Settings{}, hubs[0].LeafURL()).Servers[0], LoginRequired)
	login.Login.Password = "wrong"
	requireFault(t, examineHubs(t, login, hubs[0].LeafURL()).Servers[0], LoginRefused)
}

func TestHubWithTLSAndAnOperator(t *testing.T) {
	ca, op := testbed.NewCA(t), testbed.NewOperator(t)
	hub, user := testbed.StartServer(t, op.Option(), testbed.LeafPort(t, testbed.LeafTLS(ca.ServerConfig()))), op.NewUser()
	settings := discovery.Settings{Login: &discovery.Login{JWT: user.JWT, Seed: user.Seed}}
	requireFault(t, examineHubs(t, settings, hub.LeafURL()).Servers[0], CertUnknownCA)
	settings.TLS = ca.ClientConfig()
	assert.Equal(t, Healthy, examineHubs(t, settings, hub.LeafURL()).Verdict)
}

func TestWrongPortOfAHub(t *testing.T) {
	hub := testbed.StartCluster(t, 1, testbed.WebSocket(t), testbed.LeafPort(t), func(o *server.Options) {
		o.HTTPHost, o.HTTPPort = "127.0.0.1", -1
	}).Servers()[0]
	for _, tt := range []struct {
		scheme, hostPort string
		want             Code
		fix              string
	}{
		{"nats", hub.HostPort(), ClientPort, `"leafnodes" block`},
		{"nats", hub.ClusterAddr().String(), RoutePort, `"leafnodes" block`},
		{"ws", hub.MonitorAddr().String(), MonitoringPort, `"leafnodes" block`},
		{"ws", hub.LeafHostPort(), LeafPort, "Use nats://"},
		{"wss", hub.WebSocketHostPort(), WebSocketPort, "Use ws://"},
	} {
		t.Run(string(tt.want), func(t *testing.T) {
			tap := testbed.StartProxy(t, tt.hostPort)
			tap.Record()
			r := examineHubs(t, discovery.Settings{Login: &discovery.Login{Token: "s3cret"}}, tt.scheme+"://"+tap.HostPort())
			assert.Contains(t, requireFault(t, r.Servers[0], tt.want).Fix, tt.fix)
			assert.NotContains(t, string(tap.Sent()), "s3cret")
		})
	}
}
