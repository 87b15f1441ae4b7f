package soak

import (
	"context"
	"time"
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
func (w *world) moveOnto(n *node, mover *client) {
	w.requireAll("cannot move to "+n.name, func(c *client) bool { return c != mover || c.node() == n.name || c.moveTowards(n) })
}

// moveTowards makes one move, and reports whether that has led to n.
func (c *client) moveTowards(n *node) bool {
	ctx, cancel := context.WithTimeout(context.Background(), *bound)
	defer cancel()
	return c.move(ctx) == nil && c.node() == n.name
}
