package soak

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/internal/testbed"
)

// routes joins the nodes through proxies, which a testbed.Cluster does not.
// There is a proxy in front of each node's cluster port, and a route runs
// through that of whichever end was dialled.
type routes struct {
	ports []netip.AddrPort
	doors []*testbed.Proxy
}

func startRoutes(t *testing.T) (r routes) {
	for range clusterSize {
		free := strings.TrimPrefix(testbed.DeadURL(t), "nats://")
		r.ports = append(r.ports, netip.MustParseAddrPort(free))
		r.doors = append(r.doors, testbed.StartProxy(t, free))
	}
	return r
}

// join makes a server the cluster's i-th node.
func (r routes) join(i int) testbed.Option {
	return func(o *server.Options) {
		o.Cluster = server.ClusterOpts{
			Name: "soak", Host: r.ports[i].Addr().String(), Port: int(r.ports[i].Port()),
			Advertise: r.doors[i].HostPort(), PoolSize: -1,
		}
		for _, door := range r.doors {
			if door != r.doors[i] {
				o.Routes = append(o.Routes, &url.URL{Scheme: "nats", Host: door.HostPort()})
			}
		}
	}
}

func (r routes) each(do func(*testbed.Proxy)) {
	for _, door := range r.doors {
		do(door)
	}
}

// awaitMesh waits until each pair of nodes has one route, through a proxy.
func (s *servers) awaitMesh() {
	testbed.Eventually(s.t, func() bool {
		open := 0
		s.routes.each(func(p *testbed.Proxy) { open += p.Open() })
		return open == clusterSize*(clusterSize-1)/2 &&
			!slices.ContainsFunc(s.nodes, func(n *node) bool { return n.NumRemotes() != clusterSize-1 })
	}, "the cluster did not form a full mesh")
}
