package soak

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
)

// partition silences n's routes. Clients without a health check may stay on n, where
// they hear only each other, so only those with health.Majority are checked meanwhile.
func partition(w *world, n *node) {
	w.moveOnto(n, w.fleet.named("balancer-majority"))
	defer w.fleet.followTrails()()
	w.servers.cluster.Split(n.Server)
	defer w.servers.cluster.Heal() // after a failure, so that the applications can stop
	start := time.Now()
	w.requireAll("is not on the larger side", func(c *client) bool {
		on := c.node()
		return !c.majority || on != "" && on != n.name
	})
	w.slowestPartition = max(w.slowestPartition, time.Since(start))
	w.requireServiceOf(func(c *client) bool { return c.majority && c.neighbour.majority })
	w.servers.cluster.Heal()
	w.requireService()
}

// moveOnto puts a client on n, so that a partition always has someone to cut off.
// It waits until n knows that the client has left its last node. Otherwise n would
// put copies for that node into a silent route, and they would arrive after the healing.
func (w *world) moveOnto(n *node, mover *client) {
	w.requireAll("cannot move to "+n.name, func(c *client) bool {
		if c != mover {
			return true
		}
		if c.node() != n.name {
			c.moveOnce()
		}
		return c.node() == n.name && !w.forwards(n, "ring."+c.neighbour.name)
	})
}

// moveOnce leaves it to the caller to see where the client has landed.
func (c *client) moveOnce() {
	ctx, cancel := context.WithTimeout(context.Background(), *bound)
	defer cancel()
	_ = c.move(ctx)
}

// forwards reports whether n sends a subject to another node.
func (w *world) forwards(n *node, subject string) bool {
	routes, err := n.Routez(&server.RoutezOptions{Subscriptions: true})
	require.NoError(w.t, err)
	return slices.ContainsFunc(routes.Routes, func(r *server.RouteInfo) bool { return slices.Contains(r.Subs, subject) })
}
