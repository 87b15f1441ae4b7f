package embedded

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"sync"

	"github.com/natscout/natscout/internal/embedded/port"
)

// Cluster is a full mesh of embedded NATS servers.
type Cluster struct {
	owner Owner
	name  string
	opts  []Option
	// proxies carry the routes of a SplitCluster. It is nil if routes are direct.
	proxies map[route]*Proxy

	mu    sync.Mutex
	nodes []*Server // oldest first, stopped ones included
}

// StartCluster starts n servers named n1, n2 and so on, and waits until each
// has a route to every other and, with JetStream, until they have a meta leader.
func StartCluster(owner Owner, n int, opts ...Option) *Cluster {
	owner.Helper()
	c := newCluster(owner, opts)
	for range n {
		c.newNode(nil)
	}
	for _, s := range c.all() {
		c.join(s)
	}
	c.awaitMetaLeader()
	return c
}

func newCluster(owner Owner, opts []Option) *Cluster {
	return &Cluster{owner: owner, name: "cluster-" + rand.Text()[:8], opts: opts}
}

// Add starts a node with the cluster's options and then opts, and waits until
// it has a route to every running node.
func (c *Cluster) Add(opts ...Option) *Server {
	c.owner.Helper()
	s := c.newNode(opts)
	c.join(s)
	return s
}

// Servers returns the running nodes, oldest first.
func (c *Cluster) Servers() []*Server {
	return slices.DeleteFunc(c.all(), func(s *Server) bool {
		srv := s.current()
		return srv == nil || !srv.Running()
	})
}

// URLs returns the client URLs of the running nodes, oldest first.
func (c *Cluster) URLs() []string {
	var urls []string
	for _, s := range c.Servers() {
		urls = append(urls, s.URL())
	}
	return urls
}

// ByID returns the node, running or stopped, with the given server ID, or nil.
func (c *Cluster) ByID(serverID string) *Server {
	for _, s := range c.all() {
		if srv := s.current(); srv != nil && srv.ID() == serverID {
			return s
		}
	}
	return nil
}

func (c *Cluster) all() []*Server {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

func (c *Cluster) newNode(opts []Option) *Server {
	c.owner.Helper()
	s := newServer(c.owner, c.opts)
	s.cluster = c
	s.opts.ServerName = fmt.Sprint(cmp.Or(s.opts.ServerName, "n"), len(c.all())+1)
	routing := &s.opts.Cluster
	routing.Name = cmp.Or(routing.Name, c.name)
	routing.Host, routing.Port = port.Host, port.Reserve(c.owner)
	// A pool's routes are opened one by one, with a pause between them.
	routing.PoolSize = -1
	s.apply(opts)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes = append(c.nodes, s)
	return s
}

func (c *Cluster) join(s *Server) {
	c.owner.Helper()
	s.start()
	c.owner.Cleanup(s.Stop)
	c.waitForMesh()
}

// routesFor returns the routes that s starts with. A new node needs one
// running node, and gossip brings the rest. A restarted one dials them all,
// because nodes with a route to it ignore that gossip and redial only once a
// second. JetStream sizes its meta group by the routes, so it gets every node.
func (c *Cluster) routesFor(s *Server) []*url.URL {
	peers := c.all()
	if c.proxies != nil {
		return c.proxiedRoutesFor(s)
	}
	if !s.opts.JetStream {
		peers = c.Servers()
		if s.current() == nil {
			peers = peers[:min(1, len(peers))]
		}
	}
	var routes []*url.URL
	for _, p := range peers {
		routes = append(routes, &url.URL{Scheme: "nats", Host: port.Addr(p.opts.Cluster.Port)})
	}
	return routes
}

func (c *Cluster) waitForMesh() {
	c.owner.Helper()
	Await(c.owner, func() bool {
		nodes := c.Servers()
		return !slices.ContainsFunc(nodes, func(s *Server) bool { return s.NumRemotes() != len(nodes)-1 })
	}, "cluster did not form a full mesh")
	awaitSubscriptions(c.Servers())
}
