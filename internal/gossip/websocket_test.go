package gossip_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/gossip"
)

func TestWebSocketAnnouncer(t *testing.T) {
	settings := discovery.Settings{WebSocket: &discovery.WebSocket{NoMasking: true}, Proxy: &discovery.Proxy{URL: "proxy:3128"}}
	announcer := discovery.Server{URL: "wss://a/nats?key=1", Settings: settings}
	servers, skipped := gossip.Servers(infogossip.Policy{}, announcer, []string{"b:8443", "c", "d:1/other"})
	assert.Len(t, skipped, 1)
	require.Len(t, servers, 2)
	assert.Equal(t, "wss://b:8443/nats?key=1", servers[0].URL)
	assert.Equal(t, "wss://c:443/nats?key=1", servers[1].URL)
	assert.Equal(t, settings, servers[0].Settings)
}
