package embedded

import (
	"net/url"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/internal/embedded/port"
)

// SplitCluster is a [Cluster] whose routes can be made to fall silent.
type SplitCluster struct {
	Nodes   []*Server
	cluster *Cluster
}

// route is the way by which one node dials another.
type route struct{ from, to *Server }

// crosses reports whether r has one end in side and the other outside it.
func (r route) crosses(side []*Server) bool {
	return slices.Contains(side, r.from) != slices.Contains(side, r.to)
}

// StartSplitCluster is like [StartCluster], with every route through a [Proxy].
// opts see each node's name and ports.
func StartSplitCluster(owner Owner, n int, opts ...Option) *SplitCluster {
	owner.Helper()
	c := &SplitCluster{cluster: newCluster(owner, nil)}
	c.cluster.proxies = map[route]*Proxy{}
	for range n {
		c.newNode(opts)
	}
	for _, s := range c.Nodes {
		s.start()
		owner.Cleanup(s.Stop)
	}
	owner.Cleanup(c.Heal)
	c.AwaitMesh(owner)
	c.cluster.awaitMetaLeader()
	return c
}

// Add starts a node with opts alone, and waits until it has a route to every other.
func (c *SplitCluster) Add(opts ...Option) *Server {
	owner := c.cluster.owner
	owner.Helper()
	s := c.newNode(opts)
	s.start()
	owner.Cleanup(s.Stop)
	owner.Cleanup(c.Heal)
	c.AwaitMesh(owner)
	return s
}

func (c *SplitCluster) newNode(opts []Option) *Server {
	owner := c.cluster.owner
	owner.Helper()
	// Nothing listens at the advertised address, so no route can go around its proxy.
	hide := func(o *server.Options) { o.Cluster.Advertise = port.Addr(port.Reserve(owner)) }
	s := c.cluster.newNode(append([]Option{hide}, opts...))
	for _, peer := range c.Nodes {
		c.cluster.proxies[route{s, peer}] = StartProxy(owner, port.Addr(peer.opts.Cluster.Port))
		c.cluster.proxies[route{peer, s}] = StartProxy(owner, port.Addr(s.opts.Cluster.Port))
	}
	c.Nodes = append(c.Nodes, s)
	return s
}

func (c *Cluster) proxiedRoutesFor(s *Server) (routes []*url.URL) {
	for _, peer := range c.all() {
		if peer != s {
			routes = append(routes, &url.URL{Scheme: "nats", Host: c.proxies[route{s, peer}].HostPort()})
		}
	}
	return routes
}

// RoutesOf returns the proxies of the routes between the given nodes and the others.
func (c *SplitCluster) RoutesOf(side ...*Server) (proxies []*Proxy) {
	for r, proxy := range c.cluster.proxies {
		if r.crosses(side) {
			proxies = append(proxies, proxy)
		}
	}
	return proxies
}

// Split silences the routes between the given nodes and the others.
func (c *SplitCluster) Split(side ...*Server) {
	for _, proxy := range c.RoutesOf(side...) {
		proxy.Freeze()
	}
}

// Isolate silences every route of the given nodes, and lets all other routes carry.
func (c *SplitCluster) Isolate(nodes ...*Server) {
	for r, proxy := range c.cluster.proxies {
		if slices.Contains(nodes, r.from) || slices.Contains(nodes, r.to) {
			proxy.Freeze()
		} else {
			proxy.Thaw()
		}
	}
}

// Heal undoes [SplitCluster.Split] and [SplitCluster.Isolate].
func (c *SplitCluster) Heal() { c.Isolate() }

// Reset closes the routes between the given nodes and the others. After [SplitCluster.Split],
// no new ones are made.
func (c *SplitCluster) Reset(side ...*Server) {
	for _, proxy := range c.RoutesOf(side...) {
		proxy.Cut()
	}
}

// Lag delays every route by d in each direction. Zero ends that.
func (c *SplitCluster) Lag(d time.Duration) {
	for _, proxy := range c.cluster.proxies {
		proxy.Delay(d)
	}
}

// Jitter delays every route by up to d more, at random.
func (c *SplitCluster) Jitter(d time.Duration) {
	for _, proxy := range c.cluster.proxies {
		proxy.Jitter(d)
	}
}

// LagBetween is [SplitCluster.Lag] for the route between two nodes.
func (c *SplitCluster) LagBetween(a, b *Server, d time.Duration) {
	c.cluster.proxies[route{a, b}].Delay(d)
	c.cluster.proxies[route{b, a}].Delay(d)
}

// AwaitCurrent is [Cluster.AwaitCurrent].
func (c *SplitCluster) AwaitCurrent() { c.cluster.AwaitCurrent() }

// AwaitMesh waits until each pair of nodes has one route, and each other's subscriptions.
// After a restart both ends dial, and messages can be lost until one of the two routes has closed.
func (c *SplitCluster) AwaitMesh(owner Owner) {
	owner.Helper()
	c.AwaitMeshOf(owner, c.Nodes)
}

// AwaitMeshOf is [SplitCluster.AwaitMesh] for some of the nodes.
func (c *SplitCluster) AwaitMeshOf(owner Owner, nodes []*Server) {
	owner.Helper()
	Await(owner, func() bool {
		for r, proxy := range c.cluster.proxies {
			if !slices.Contains(nodes, r.from) || !slices.Contains(nodes, r.to) {
				continue
			}
			if proxy.Open()+c.cluster.proxies[route{r.to, r.from}].Open() != 1 || !r.from.hasRouteTo(r.to) {
				return false
			}
		}
		return true
	}, "the cluster did not form a full mesh")
	awaitSubscriptions(nodes)
}

func (s *Server) hasRouteTo(peer *Server) bool {
	routes, _ := s.Routez(nil) // It has no error to return.
	return slices.ContainsFunc(routes.Routes, func(r *server.RouteInfo) bool { return r.RemoteID == peer.ID() })
}
