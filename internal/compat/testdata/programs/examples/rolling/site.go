package main

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/discovery"
)

const (
	loopback    = "127.0.0.1"
	clusterSize = 3

	// A node is named after its cluster: old1, old2 and so on.
	oldCluster = "old"
	newCluster = "new"
	// hiddenNode is a node that neither etcd nor its cluster tells clients of.
	hiddenNode = "hidden"

	// gracePeriod is how long a node in lame duck mode keeps its clients. A
	// server's default is 10s.
	gracePeriod = 2 * time.Second
)

// site is the infrastructure: embedded NATS clusters, and an etcd that lists
// one of them.
type site struct {
	etcd *registry

	mu    sync.Mutex
	nodes []*node // stopped ones included
}

type node struct {
	*server.Server
	cluster string
	key     string // its identity as a discovery.Server
}

// startSite starts etcd and deploys the old cluster.
func startSite(ctx context.Context) (*site, error) {
	etcd, err := startRegistry(ctx)
	if err != nil {
		return nil, fmt.Errorf("start etcd: %w", err)
	}
	s := &site{etcd: etcd}
	if err := s.deploy(ctx, oldCluster); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *site) close() {
	s.stopCluster(oldCluster)
	s.stopCluster(newCluster)
	s.etcd.close()
}

// deploy starts a cluster and makes it the only one that etcd lists.
func (s *site) deploy(ctx context.Context, cluster string) error {
	for range clusterSize {
		if _, err := s.addNode(ctx, cluster); err != nil {
			return err
		}
	}
	return s.list(ctx, cluster)
}

// list has etcd list the nodes that serve a cluster's clients, and no others.
func (s *site) list(ctx context.Context, cluster string) error {
	urls := map[string]string{}
	for _, n := range s.serving(cluster) {
		urls[n.Name()] = n.ClientURL()
	}
	if err := s.etcd.list(ctx, urls); err != nil {
		return fmt.Errorf("list the %s cluster in etcd: %w", cluster, err)
	}
	return nil
}

// serving returns the running nodes of a cluster that clients may know of.
func (s *site) serving(cluster string) []*node {
	return s.find(func(n *node) bool { return n.cluster == cluster && n.Running() && n.Name() != hiddenNode })
}

// restart takes a node down through lame duck mode, and then starts and lists
// its successor, on a new port.
func (s *site) restart(ctx context.Context, n *node) error {
	stop := context.AfterFunc(ctx, n.Shutdown)
	defer stop()
	n.LameDuckShutdown()
	n.WaitForShutdown()
	if _, err := s.addNode(ctx, n.cluster); err != nil {
		return err
	}
	return s.list(ctx, n.cluster)
}

// addNode starts the next node of a cluster.
func (s *site) addNode(ctx context.Context, cluster string) (*node, error) {
	earlier := s.find(func(n *node) bool { return n.cluster == cluster && n.Name() != hiddenNode })
	return s.startNode(ctx, cluster, fmt.Sprint(cluster, len(earlier)+1))
}

// startNode starts a node, and waits until it has a route to each of its peers.
func (s *site) startNode(ctx context.Context, cluster, name string) (*node, error) {
	peers := s.find(func(n *node) bool { return n.cluster == cluster && n.Running() })
	opts := &server.Options{
		ServerName:          name,
		Host:                loopback,
		Port:                server.RANDOM_PORT,
		NoLog:               true,
		NoSigs:              true,
		LameDuckGracePeriod: gracePeriod,
		LameDuckDuration:    gracePeriod + 100*time.Millisecond,
		// Without a pool of routes, a cluster forms at once.
		Cluster: server.ClusterOpts{Name: cluster, Host: loopback, Port: server.RANDOM_PORT, PoolSize: -1},
	}
	opts.Cluster.NoAdvertise = name == hiddenNode
	if len(peers) > 0 {
		opts.Routes = []*url.URL{{Scheme: "nats", Host: peers[0].ClusterAddr().String()}}
	}
	srv, err := server.NewServer(opts)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}

	// The node is announced as soon as it starts, and names must know it then.
	s.mu.Lock()
	srv.Start()
	err = await(ctx, name+" to start", func() bool { return srv.ReadyForConnections(time.Millisecond) })
	n := &node{Server: srv, cluster: cluster, key: discovery.Server{URL: srv.ClientURL()}.Key()}
	s.nodes = append(s.nodes, n)
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return n, await(ctx, name+" to join its cluster", func() bool { return n.NumRemotes() == len(peers) })
}

func (s *site) stopNode(name string) {
	shutDown(s.find(func(n *node) bool { return n.Name() == name }))
}

func (s *site) stopCluster(cluster string) {
	shutDown(s.find(func(n *node) bool { return n.cluster == cluster }))
}

// shutDown stops nodes all at once, with no warning to their clients.
func shutDown(nodes []*node) {
	var wg sync.WaitGroup
	for _, n := range nodes {
		wg.Go(func() {
			n.Shutdown()
			n.WaitForShutdown()
		})
	}
	wg.Wait()
}

// names names the nodes behind servers, since gossip gives only addresses.
func (s *site) names(servers ...discovery.Server) string {
	var names []string
	for _, srv := range servers {
		name := srv.String()
		for _, n := range s.find(func(n *node) bool { return n.key == srv.Key() }) {
			name = n.Name()
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

func (s *site) find(match func(*node) bool) []*node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return !match(n) })
}
