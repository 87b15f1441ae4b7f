package embedded

import (
	"slices"

	"github.com/nats-io/nats-server/v2/server"
)

// group is one node's view of a replicated stream or consumer.
type group struct {
	stream, consumer string // consumer is empty for a stream
	*server.ClusterInfo
}

// groupsOn returns the replicated streams and consumers of a running node.
func groupsOn(node *Server) (groups []group) {
	info, _ := node.Jsz(&server.JSzOptions{Accounts: true, Streams: true, Consumer: true, Config: true}) // only a filter can fail
	for _, account := range info.AccountDetails {
		for _, stream := range account.Streams {
			groups = append(groups, group{stream.Name, "", stream.Cluster})
			for _, consumer := range stream.Consumer {
				if consumer.Config.Replicas != 1 {
					groups = append(groups, group{stream.Name, consumer.Name, consumer.Cluster})
				}
			}
		}
	}
	return groups
}

// AwaitCurrent waits until each running JetStream node has caught up and knows each leader.
func (c *Cluster) AwaitCurrent() {
	c.owner.Helper()
	for _, node := range c.Servers() {
		if node.JetStreamIsClustered() {
			Await(c.owner, func() bool { return isCurrent(node) }, "%s did not become current", node.Name())
		}
	}
}

// isCurrent reports whether a node has caught up and knows each group's leader.
func isCurrent(node *Server) bool {
	leaderless := func(g group) bool { return g.ClusterInfo == nil || g.Leader == "" }
	return node.JetStreamIsCurrent() && node.Healthz(nil).Error == "" && !slices.ContainsFunc(groupsOn(node), leaderless)
}

// Leads reports whether the server leads the meta group, or a stream or consumer
// that has other replicas.
func (s *Server) Leads() bool {
	led := func(g group) bool { return g.ClusterInfo != nil && g.Leader == s.Name() && len(g.Replicas) > 0 }
	return s.JetStreamIsClustered() && (s.JetStreamIsLeader() || slices.ContainsFunc(groupsOn(s), led))
}

func (c *Cluster) awaitMetaLeader() {
	c.owner.Helper()
	if nodes := c.all(); len(nodes) > 0 && nodes[0].JetStreamIsClustered() {
		Await(c.owner, c.hasMetaLeader, "no JetStream meta leader")
	}
}

// hasMetaLeader reports whether a leader knows every node and all follow it,
// which a stream with a replica on each node needs.
func (c *Cluster) hasMetaLeader() bool {
	nodes := c.Servers()
	led := false
	for _, s := range nodes {
		if !s.JetStreamIsCurrent() {
			return false
		}
		led = led || s.JetStreamIsLeader() && len(s.JetStreamClusterPeers()) == len(nodes)
	}
	return led
}
