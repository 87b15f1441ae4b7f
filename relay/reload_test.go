package relay_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/relay"
)

func TestReloadKeepsConnectionsAndGivesThemTheNewUpstream(t *testing.T) {
	cluster := testbed.StartCluster(t, 1, testbed.Token("first"))
	old, next := cluster.Servers()[0], cluster.Add(testbed.Token("second"))
	r := listen(t, relay.Config{Token: token, Upstream: inOrder(at(old.URL(), &discovery.Login{Token: "first"}))})
	nc, oldURL := stock(t, r.URL(), nats.Token(token)), r.URL()
	verify := exchange(t, nc, connect(t, next.URL(), nats.Token("second")))

	require.ErrorContains(t, r.Reload(t.Context(), relay.Config{Leaf: true}), "Leaf cannot change")
	require.ErrorContains(t, r.Reload(t.Context(), relay.Config{}), "no Backends")
	require.ErrorContains(t, r.Reload(t.Context(), relay.Config{Listen: old.HostPort(), Upstream: inOrder(at(next.URL(), nil))}), "in use")
	servedBy(t, connect(t, r.URL(), nats.Token(token), nats.NoReconnect()), old)

	upstream := inOrder(at(next.URL(), &discovery.Login{Token: "second"}))
	upstream.MoveWindow, upstream.Gossip.Mode = time.Millisecond, infogossip.Off
	address := testbed.DeadURL(t)
	require.NoError(t, r.Reload(t.Context(), relay.Config{Token: "new", Listen: strings.TrimPrefix(address, "nats://"), Upstream: upstream}))
	assert.Equal(t, address, r.URL())
	servedBy(t, connect(t, address, nats.Token("new")), next)
	_, err := nats.Connect(address, nats.Token(token))
	require.ErrorIs(t, err, nats.ErrAuthorization)
	_, err = nats.Connect(oldURL, nats.Token("new"))
	require.ErrorIs(t, err, nats.ErrNoServers)

	servedBy(t, nc, old)
	old.LameDuck()
	servedBy(t, nc, next)
	verify()
}

func TestReady(t *testing.T) {
	t.Parallel()
	s, hub := testbed.StartServer(t, testbed.Token("right")), testbed.StartServer(t, testbed.LeafPort(t))
	lending := func(lent string) relay.Config {
		return relay.Config{Token: token, Upstream: inOrder(at(s.URL(), &discovery.Login{Token: lent}))}
	}
	require.NoError(t, listen(t, relay.Config{Upstream: inOrder(at(s.URL(), nil))}).Ready(t.Context()), "clients bring their own login")
	require.NoError(t, listen(t, relay.Config{Leaf: true, Upstream: inOrder(at(hub.LeafURL(), nil))}).Ready(t.Context()))
	require.ErrorIs(t, listen(t, lending("wrong")).Ready(t.Context()), nats.ErrAuthorization)

	cfg := lending("right")
	attempts := events[failover.Attempted](&cfg.Upstream)
	r := listen(t, cfg)
	require.NoError(t, r.Ready(t.Context()))
	s.Stop()
	testbed.Eventually(t, func() bool { return r.Ready(t.Context()) != nil })
	require.ErrorContains(t, r.Ready(t.Context()), s.URL())
	require.NoError(t, r.Close())
	require.ErrorIs(t, r.Ready(t.Context()), net.ErrClosed)
	assert.Empty(t, attempts, "asking leaves no trace in logs and metrics")
}
