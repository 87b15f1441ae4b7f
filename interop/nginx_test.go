package interop

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
)

const nginxConfig = `
daemon off;
master_process off;
pid %[1]s/pid;
error_log stderr info;
events {}
http {
	access_log off;
	client_body_temp_path %[1]s/temp;
	proxy_temp_path %[1]s/temp;
	fastcgi_temp_path %[1]s/temp;
	uwsgi_temp_path %[1]s/temp;
	scgi_temp_path %[1]s/temp;
	server {
		listen %[2]s ssl;
		ssl_certificate %[3]s;
		ssl_certificate_key %[4]s;
		proxy_http_version 1.1;
		proxy_set_header Upgrade $http_upgrade;
		proxy_set_header Connection upgrade;
		proxy_read_timeout 3s;
		location /kept/ { proxy_pass http://%[5]s; }
		location /stripped/ { proxy_pass http://%[5]s/; }
		location / { return 404; }
	}
}`

func TestLeafThroughNginx(t *testing.T) {
	t.Parallel()
	ca, door := testbed.NewCA(t), freeAddr(t)
	cert, key := ca.IssueFiles()
	hub := testbed.StartServer(t, testbed.LeafPort(t), testbed.WebSocket(t, testbed.WebSocketCompression()), func(o *server.Options) {
		// The hub's own pings must not be what keeps a link alive.
		o.DisableShortFirstPing, o.PingInterval = true, time.Hour
	})
	serve(t, "nginx", fmt.Sprintf(nginxConfig, t.TempDir(), door, cert, key, hub.WebSocketHostPort()), door)
	central := connect(t, hub.URL())

	// link starts a leaf that is pinged at half of deadAfter, and reports its losses.
	link := func(prefix string, deadAfter time.Duration) (check func(), lost chan failover.Event) {
		lost = make(chan failover.Event, 16)
		cfg := inOrder(discovery.Server{URL: "wss://" + door + prefix})
		cfg.Defaults = discovery.Settings{TLS: ca.ClientConfig(), WebSocket: &discovery.WebSocket{Compression: true, NoMasking: true}}
		cfg.DeadAfter = deadAfter
		cfg.OnEvent = func(e failover.Event) {
			if _, ok := e.(failover.Disconnected); ok {
				lost <- e
			}
		}
		node := startLeaf(t, cfg)
		local := connect(t, node.ClientURL())
		check = func() {
			requireLinked(t, local, central)
			assert.Equal(t, failover.Transport{TLS: true, WebSocket: true, Compression: true, NoMasking: true}, node.Snapshots()[0].Transport)
		}
		check()
		return check, lost
	}
	checkKept, keptLost := link("/kept", 3*time.Second)
	checkStripped, strippedLost := link("/stripped", 3*time.Second)

	// A link that is not pinged shows that the timeout is in force, and has passed.
	_, controlLost := link("/kept", time.Hour)
	testbed.Receive(t, controlLost)
	testbed.Receive(t, controlLost)

	checkKept()
	checkStripped()
	require.Empty(t, keptLost)
	require.Empty(t, strippedLost)
}
