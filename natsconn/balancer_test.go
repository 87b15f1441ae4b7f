package natsconn_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/selector"
)

func TestMovesBehindOneAddressLoseNothing(t *testing.T) {
	cluster := testbed.StartCluster(t, 3, testbed.NoAdvertise())
	nodes := cluster.Servers()
	balancer := testbed.StartBalancer(t, nodes[0].URL(), nodes[0].URL(), nodes[1].URL())
	s := newMoverWith(t, natsconn.Config{MoveWindow: 10 * time.Millisecond}, []string{balancer.URL()})
	peer := stockConn(t, nodes[2].URL())
	got, _ := collect(t, s.Conn.Conn, "down", "")
	reach(t, peer, s.Conn.Conn)
	sent := s.every(time.Millisecond, func(n int) { assert.NoError(t, peer.Publish("down", []byte(strconv.Itoa(n)))) })

	for range 4 {
		before := s.ConnectedServerId()
		require.NoError(t, s.move().Fallback)
		require.NotEqual(t, before, s.ConnectedServerId())
	}
	nodes[0].LameDuck()
	awaitServer(t, s.Conn, nodes[1])
	s.stop()
	got.inOrder(t, sent.Load())
	assert.Zero(t, s.Stats().Reconnects)
}

func TestDiallingAgainIsBounded(t *testing.T) {
	t.Parallel()
	only := testbed.StartProxy(t, testbed.StartServer(t).URL())
	cfg := inOrder(at(only.URL()))
	cfg.Stagger = time.Hour // or a slow machine would race further dials
	c := connect(t, cfg)
	require.ErrorContains(t, c.Move(t.Context()), "the address in use leads to no other server")
	assert.Equal(t, 1+16, only.Accepted())
	assert.Zero(t, c.Snapshot().Candidates[0].Failures)
}

// behindOneName returns a server whose name has an address for each target, and the
// option that dials those.
func behindOneName(targets ...string) (discovery.Server, nats.Option) {
	offline := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }}
	s, byAddress := with("nats://nats.invalid.:4222", discovery.Settings{Resolver: offline}), map[string]string{}
	for i, target := range targets {
		addr := netip.AddrFrom4([4]byte{127, 0, 0, byte(i + 2)})
		s.LastAddrs, byAddress[addr.String()+":4222"] = append(s.LastAddrs, addr), target
	}
	return s, nats.SetCustomDialer(dialerFunc(func(address string) (net.Conn, error) { return net.Dial("tcp", byAddress[address]) }))
}

func TestEachAddressOfANameHasItsOwnLogin(t *testing.T) {
	t.Parallel()
	full := testbed.StartServer(t, func(o *server.Options) { o.MaxConn = 1 })
	stockConn(t, full.URL())
	locked, open := testbed.StartServer(t, testbed.Token("other")), testbed.StartServer(t)
	name, dialer := behindOneName(full.HostPort(), locked.HostPort(), open.HostPort())
	for range 20 {
		assert.Equal(t, open.ID(), connect(t, inOrder(name), dialer).ConnectedServerId())
	}
}

func TestAServersOtherAddressFollowsItsFirst(t *testing.T) {
	t.Parallel()
	open := testbed.StartServer(t)
	s, dialer := behindOneName(strings.TrimPrefix(testbed.DeadURL(t), "nats://"), open.HostPort())
	s.URL = s.LastAddrs[0].String()
	assert.Equal(t, open.ID(), connect(t, inOrder(s), dialer).ConnectedServerId())
}

func TestMoveToAnotherAddressOfOneName(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 2, testbed.NoAdvertise()).Servers()
	name, dialer := behindOneName(nodes[0].HostPort(), nodes[1].HostPort())
	c := connect(t, inOrder(name), dialer)
	for range 4 {
		before := c.ConnectedServerId()
		require.NoError(t, c.Move(t.Context()))
		require.NotEqual(t, before, c.ConnectedServerId())
	}
}

// startDoor returns the URL of a WebSocket proxy that goes by the query or header "node".
func startDoor(t *testing.T, nodes map[string]*testbed.Server) string {
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			node := nodes[r.In.URL.Query().Get("node")+r.In.Header.Get("Node")]
			r.Out.URL.Scheme, r.Out.URL.Host = "http", node.WebSocketHostPort()
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	t.Cleanup(proxy.Close)
	return "ws://" + proxy.Listener.Addr().String()
}

func TestAnUnlistedEntryIsLeftForAnotherAtItsAddress(t *testing.T) {
	t.Parallel()
	nodes := map[string]*testbed.Server{"a": testbed.StartServer(t, testbed.WebSocket(t)), "b": testbed.StartServer(t, testbed.WebSocket(t))}
	door, registry := startDoor(t, nodes), new(discoverytest.Backend)
	registry.SetURLs(door+"/nats?node=a", door+"/nats?node=b")
	c := connect(t, natsconn.Config{Backends: []discovery.Backend{registry}, Selector: selector.Ordered(), MaxParallel: 1})
	require.Equal(t, nodes["a"].ID(), c.ConnectedServerId())

	registry.SetURLs(door + "/nats?node=b")
	testbed.Eventually(t, func() bool { return len(c.Snapshot().Candidates) == 1 })
	require.NoError(t, c.Move(t.Context()))
	assert.Equal(t, nodes["b"].ID(), c.ConnectedServerId())
}

func TestEntriesThatAProxyRoutesApartAreDifferentServers(t *testing.T) {
	t.Parallel()
	for name, entry := range map[string]func(door, node string) discovery.Server{
		"query": func(door, node string) discovery.Server { return at(door + "/nats?node=" + node) },
		"header": func(door, node string) discovery.Server {
			return with(door+"/nats", discovery.Settings{WebSocket: &discovery.WebSocket{Header: http.Header{"Node": {node}}}})
		},
	} {
		for _, listed := range []bool{true, false} {
			if name == "header" && !listed {
				continue // Attempt.Tried cannot tell those apart.
			}
			t.Run(fmt.Sprint(name, " listed ", listed), func(t *testing.T) {
				nodes := map[string]*testbed.Server{"a": testbed.StartServer(t, testbed.WebSocket(t)), "b": testbed.StartServer(t, testbed.WebSocket(t))}
				door := startDoor(t, nodes)
				servers := []discovery.Server{entry(door, "a"), entry(door, "b")}
				require.Equal(t, servers[0].Key(), servers[1].Key())
				cfg := natsconn.Config{Backends: []discovery.Backend{static.Servers(servers...)}, Selector: selector.Ordered(), MaxParallel: 1}
				if !listed {
					cfg.Backends, cfg.Selector = nil, selector.Func(func(_ context.Context, a selector.Attempt) (discovery.Server, error) {
						if a.Tried(servers[0]) {
							return servers[1], nil
						}
						return servers[0], nil
					})
				}

				c := connect(t, cfg)
				for _, next := range []string{"b", "a"} {
					require.NoError(t, c.Move(t.Context()))
					require.Equal(t, nodes[next].ID(), c.ConnectedServerId())
				}
				nodes["a"].Stop()
				awaitServer(t, c, nodes["b"])
			})
		}
	}
}
