// Package natscouttest runs a cluster of real NATS servers in a test's process, and
// rolls, replaces, kills, pauses and cuts off its servers under the code being tested.
// The clients can be natscout's, a relay's, or those of plain nats.go.
//
// Each cluster has loopback ports and directories of its own, so tests can run in
// parallel. Its servers, goroutines and files are gone when the test ends.
//
// A method that changes a server waits until the change is made, and ends the test if
// it fails. So call those from the test's own goroutine, and run the traffic in others.
package natscouttest

import (
	"cmp"
	"crypto/tls"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/internal/embedded"
)

// Config describes a [Cluster]. The zero value is three servers without JetStream,
// TLS or logins.
type Config struct {
	// Servers is the number of servers. The default is 3.
	Servers int
	// JetStream turns JetStream on. A server keeps its store when it is restarted or replaced.
	JetStream bool
	// TLS requires TLS of clients. They trust it by [Cluster.TLSConfig] or [Cluster.CAFile].
	TLS bool
	// Options, if set, adjusts each server's options before it first starts, as to add
	// accounts, logins or limits. It must leave the addresses and routes as they are.
	// A listener that it adds, as for WebSocket, is not paused by [Server.Pause].
	Options func(*server.Options)
}

// Cluster is a full mesh of NATS servers, named n1, n2 and so on.
type Cluster struct {
	t       testing.TB
	ca      *embedded.CA // nil without TLS
	mesh    *embedded.SplitCluster
	opts    []embedded.Option // what the Config asks of every server
	servers []*Server
	backend discoverytest.Backend

	mu sync.Mutex // guards each server's proxy against the callers of URL
}

// NewCluster starts a cluster, and returns once it is ready for clients and for streams
// with a replica on each server.
func NewCluster(t testing.TB, cfg Config) *Cluster {
	t.Helper()
	if cfg.Servers < 0 {
		t.Fatalf("natscouttest: Config.Servers is %d, and must not be negative", cfg.Servers)
	}
	c, size := &Cluster{t: t}, cmp.Or(cfg.Servers, 3)
	c.opts = []embedded.Option{embedded.LameDuckGrace(closeGrace)}
	if size == 1 {
		// JetStream refuses to run in a cluster that has no routes.
		c.opts = append(c.opts, func(o *server.Options) { o.Cluster = server.ClusterOpts{} })
	}
	if cfg.JetStream {
		c.opts = append(c.opts, embedded.JetStream(t))
	}
	if cfg.TLS {
		c.ca = embedded.NewCA(t)
		c.opts = append(c.opts, embedded.TLS(c.ca.ServerConfig()))
	}
	if cfg.Options != nil {
		c.opts = append(c.opts, cfg.Options)
	}
	enlist := func(o *server.Options) {
		s := &Server{cluster: c}
		s.advertiseNewProxy(o)
		c.servers = append(c.servers, s)
	}
	c.mesh = embedded.StartSplitCluster(t, size, append([]embedded.Option{enlist}, c.opts...)...)
	for i, s := range c.servers {
		s.node, s.name = c.mesh.Nodes[i], c.mesh.Nodes[i].Name()
		s.proxy.Reopen()
	}
	c.list()
	return c
}

// URL returns the servers' current URLs with commas between them, for nats.Connect or
// natsconn.ConnectURL. It includes those of killed servers.
func (c *Cluster) URL() string {
	var urls []string
	for _, s := range c.servers {
		urls = append(urls, s.URL())
	}
	return strings.Join(urls, ",")
}

// Backend returns a backend that follows the servers, as a registry does. It lists each
// with its name, marks one that is being rolled or replaced as draining, and leaves a
// killed one out. Any number of connections may use it.
func (c *Cluster) Backend() discovery.Backend { return discovery.Named("natscouttest", &c.backend) }

// TLSConfig returns a new client's configuration that trusts the servers, for
// nats.Secure or discovery.Settings. It is nil without [Config.TLS].
func (c *Cluster) TLSConfig() *tls.Config {
	if c.ca == nil {
		return nil
	}
	return c.ca.ClientConfig()
}

// CAFile returns the path of a PEM file with the authority of the servers' certificates,
// for nats.RootCAs or another program. It is empty without [Config.TLS].
func (c *Cluster) CAFile() string {
	c.t.Helper()
	if c.ca == nil {
		return ""
	}
	return c.ca.File()
}

// Servers returns all servers in the order of their names, killed ones included.
func (c *Cluster) Servers() []*Server { return slices.Clone(c.servers) }

// Server returns the server with the given name, such as a connection's
// ConnectedServerName. It ends the test if there is none.
func (c *Cluster) Server(name string) *Server {
	c.t.Helper()
	i := slices.IndexFunc(c.servers, func(s *Server) bool { return s.name == name })
	if i < 0 {
		c.t.Fatalf("natscouttest: no server is named %q", name)
	}
	return c.servers[i]
}

// AddBystander starts a further server, and returns its URL. It is for the other end of a
// test's traffic, so that whatever goes missing is the doing of the client being tested.
// It has no JetStream of its own and is never restarted. No client learns of it, and it is
// not among [Cluster.Servers]. The cluster must have two servers or more, and none of them
// killed, paused or cut off.
func (c *Cluster) AddBystander() string {
	c.t.Helper()
	if len(c.servers) == 1 || len(c.reachable()) < len(c.mesh.Nodes) {
		c.t.Fatalf("natscouttest: AddBystander needs two servers or more, and none killed, paused or cut off")
	}
	standBy := func(o *server.Options) { o.JetStream, o.Cluster.NoAdvertise = false, true }
	return c.mesh.Add(append(slices.Clone(c.opts), standBy)...).ClientURL()
}

// list brings the backend up to date.
func (c *Cluster) list() {
	var listed []discovery.Server
	for _, s := range c.servers {
		if !s.killed {
			listed = append(listed, discovery.Server{URL: s.URL(), Name: s.name, Draining: s.draining})
		}
	}
	c.backend.Set(listed...)
}

// applyFaults silences the routes of the servers that are paused or cut off, and no others.
func (c *Cluster) applyFaults() {
	var isolated []*embedded.Server
	for _, s := range c.servers {
		if s.isIsolated() {
			isolated = append(isolated, s.node)
		}
	}
	c.mesh.Isolate(isolated...)
}

// reachable returns the nodes that are neither killed, paused nor cut off, with the bystanders.
func (c *Cluster) reachable() (nodes []*embedded.Server) {
	for _, s := range c.servers {
		if !s.killed && !s.isIsolated() {
			nodes = append(nodes, s.node)
		}
	}
	return append(nodes, c.mesh.Nodes[len(c.servers):]...)
}

// awaitSettled waits until the servers that can reach each other do. If that is all of
// them, it also waits until every replica has caught up. With fewer there may be no quorum.
func (c *Cluster) awaitSettled() {
	c.t.Helper()
	nodes := c.reachable()
	c.mesh.AwaitMeshOf(c.t, nodes)
	if len(nodes) == len(c.mesh.Nodes) {
		c.mesh.AwaitCurrent()
	}
}
