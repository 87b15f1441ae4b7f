package relay_test

import (
	"context"
	"fmt"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/relay"
	"github.com/natscout/natscout/selector"
)

func TestLeavesAnUpstreamOnlyForAnother(t *testing.T) {
	t.Run("client, lame duck", func(t *testing.T) { leaveUpstream(t, false, selector.ReasonLameDuck) })
	t.Run("client, draining", func(t *testing.T) { leaveUpstream(t, false, selector.ReasonDraining) })
	// A hub does not tell its leaf nodes of lame duck mode.
	t.Run("leaf, draining", func(t *testing.T) { leaveUpstream(t, true, selector.ReasonDraining) })
}

func leaveUpstream(t *testing.T, leaf bool, reason selector.Reason) {
	old, next := testbed.StartServer(t, testbed.LeafPort(t)), testbed.StartServer(t, testbed.LeafPort(t))
	address, served := (*testbed.Server).URL, (*testbed.Server).NumClients
	if leaf {
		address, served = (*testbed.Server).LeafURL, (*testbed.Server).NumLeafNodes
	}
	var registry discoverytest.Backend
	registry.SetURLs(address(old))
	stays, story := make(chan failover.Stayed, 1024), make(chan string, 1024)
	r := listen(t, relay.Config{Leaf: leaf, Token: token, Upstream: failover.Config{
		Backends: []discovery.Backend{&registry}, MoveWindow: 20 * time.Millisecond,
		OnEvent: func(e failover.Event) {
			switch e := e.(type) {
			case failover.Stayed:
				stays <- e
			case failover.Connected:
				story <- fmt.Sprint("connected to ", e.Server, ": ", e.Reason)
			case failover.Moved:
				story <- fmt.Sprint("moved to ", e.To, ": ", e.Reason)
			case failover.Disconnected:
				story <- "disconnected"
			}
		},
	}})
	local := &url.URL{Scheme: "nats", User: url.UserPassword("u", token), Host: r.Addr().String()}
	if leaf {
		startEagerLeaf(t, local)
	} else {
		connect(t, local.String(), nats.MaxReconnects(-1))
	}
	testbed.Eventually(t, func() bool { return served(old) == 1 })

	leaving := discovery.Server{URL: address(old), Draining: reason == selector.ReasonDraining}
	if registry.Set(leaving); reason == selector.ReasonLameDuck {
		old.LameDuck()
	}
	for range 2 {
		assert.Equal(t, reason, testbed.Receive(t, stays).Reason)
	}
	require.Equal(t, 1, served(old))

	registry.Set(leaving, discovery.Server{URL: address(next)})
	testbed.Eventually(t, func() bool { return served(old) == 0 && served(next) == 1 })
	assert.True(t, old.Running(), "it was left, not lost")

	assert.Equal(t, "connected to "+address(old)+": first_connect", testbed.Receive(t, story))
	assert.Equal(t, fmt.Sprint("connected to ", address(next), ": ", reason), testbed.Receive(t, story))
	assert.Equal(t, fmt.Sprint("moved to ", address(next), ": ", reason), testbed.Receive(t, story))
}

func startEagerLeaf(t *testing.T, remote *url.URL) {
	testbed.StartServer(t, func(o *server.Options) {
		o.LeafNode.ReconnectInterval = 10 * time.Millisecond
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{remote}}}
	})
}

// The selector here would stay on any hub that it has not tried.
func TestALeafNodeFinishesItsMoveWhenItIsBack(t *testing.T) {
	for name, tc := range map[string]struct{ backlog, newHubGone bool }{
		"the old link has drained":     {},
		"the old link cannot drain":    {backlog: true},
		"the new hub is gone suddenly": {newHubGone: true},
	} {
		t.Run(name, func(t *testing.T) {
			old, next := testbed.StartServer(t, testbed.LeafPort(t)), testbed.StartServer(t, testbed.LeafPort(t))
			door := testbed.StartProxy(t, old.LeafHostPort())
			var (
				registry  discoverytest.Backend
				offered   atomic.Bool
				connected = make(chan failover.Connected, 1024)
			)
			sticky := func(ctx context.Context, a selector.Attempt) (discovery.Server, error) {
				if a.Current.URL != "" && !a.Tried(a.Current) {
					return a.Current, nil
				}
				if a.Reason == selector.ReasonDraining && offered.Swap(true) && tc.newHubGone {
					next.Stop()
				}
				return selector.Default().Select(ctx, a)
			}
			registry.SetURLs(door.URL())
			r := listen(t, relay.Config{Leaf: true, Token: token, Upstream: failover.Config{
				Backends: []discovery.Backend{&registry}, Selector: selector.Func(sticky),
				MoveWindow: 20 * time.Millisecond, DeadAfter: time.Hour,
				OnEvent: func(e failover.Event) {
					if e, ok := e.(failover.Connected); ok {
						connected <- e
					}
				},
			}})
			startEagerLeaf(t, &url.URL{Scheme: "nats", User: url.UserPassword("u", token), Host: r.Addr().String()})
			require.Equal(t, door.URL(), testbed.Receive(t, connected).Server.URL)
			testbed.Eventually(t, func() bool { return old.NumLeafNodes() == 1 })

			if tc.backlog {
				door.Freeze()
			}
			registry.Set(discovery.Server{URL: door.URL(), Draining: true}, discovery.Server{URL: next.LeafURL()})
			back := testbed.Receive(t, connected)
			assert.Equal(t, selector.ReasonDraining, back.Reason)
			assert.Equal(t, map[bool]string{false: next.LeafURL(), true: door.URL()}[tc.newHubGone], back.Server.URL)
		})
	}
}
