package soak

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/natscout/natscout/internal/testbed"
)

// fault strikes one server, or all, checks the fleet meanwhile, and mends it.
type fault struct {
	name string
	// relists says that it writes to the registries, so they must be working.
	relists bool
	apply   func(w *world, n *node)
}

var serverFaults = []fault{
	{name: "kill", apply: func(w *world, n *node) {
		n.kill()
		w.requireService()
		n.Restart()
	}},
	{name: "freeze", apply: func(w *world, n *node) {
		n.eachDoor((*testbed.Proxy).Freeze)
		w.requireService()
		n.eachDoor((*testbed.Proxy).Thaw)
	}},
	{name: "lame duck", apply: func(w *world, n *node) {
		n.LameDuck()
		n.WaitForShutdown()
		w.requireService()
		n.Restart()
	}},
	{name: "reset in mid-frame to the server", apply: func(w *world, n *node) { tear(w, n, true) }},
	{name: "reset in mid-frame from the server", apply: func(w *world, n *node) { tear(w, n, false) }},
	{name: "rotate certificates", apply: func(w *world, _ *node) {
		w.servers.rotate()
		for _, n := range w.servers.nodes {
			n.client.Cut() // only a new handshake shows the new certificates in use
		}
		w.requireService()
	}},
	{name: "drain", relists: true, apply: func(w *world, n *node) {
		n.draining = true
		w.list()
		w.requireAll("stays on a draining server", func(c *client) bool {
			s := c.snapshot()
			return s.Connected && s.Current.Profile != n.name
		})
		n.draining = false
		w.list()
	}},
	{name: "replace", relists: true, apply: func(w *world, n *node) {
		n.kill()
		n.readdress(w.t)
		w.requireService()
		n.Restart()
		w.list()
	}},
	{name: "replace every address", relists: true, apply: func(w *world, _ *node) {
		for _, n := range w.servers.nodes {
			n.readdress(w.t)
		}
		w.list()
	}},
}

func tear(w *world, n *node, fromClient bool) {
	n.eachDoor(func(p *testbed.Proxy) { p.Tear(fromClient) })
	w.requireService()
}

// outage takes a registry away, and returns what brings it back.
type outage struct {
	name  string
	begin func(r *registries) (end func())
}

var outages = []outage{
	{"etcd cut off", func(r *registries) func() { return cutOff(r.etcdDoor) }},
	{"Consul cut off", func(r *registries) func() { return cutOff(r.consulDoor) }},
	{"etcd down", func(r *registries) func() {
		r.etcd.Stop()
		return r.etcd.Restart
	}},
	{"Consul down", func(r *registries) func() {
		r.consul.Stop()
		return r.consul.Restart // which comes back empty
	}},
	{"registries empty", (*registries).empty},
}

func cutOff(door *testbed.Proxy) (end func()) {
	door.Freeze()
	return func() {
		door.Cut()
		door.Thaw()
	}
}

// step is one server fault, during a registry outage or not.
type step struct {
	fault  fault
	node   int
	outage *outage
}

func (s step) String() string {
	text := fmt.Sprintf("n%d: %s", s.node+1, s.fault.name)
	if s.outage != nil {
		text += ", " + s.outage.name
	}
	return text
}

func (s step) faults() int {
	if s.outage != nil {
		return 2
	}
	return 1
}

func (s step) apply(w *world) {
	if s.outage == nil {
		s.fault.apply(w, w.servers.nodes[s.node])
		return
	}
	end := s.outage.begin(w.registries)
	s.fault.apply(w, w.servers.nodes[s.node])
	end()
	w.list()
}

// schedule returns steps with at least count faults. It deals them in rounds,
// each of which has every fault and every outage once.
func schedule(seed uint64, count int) []step {
	rng := rand.New(rand.NewPCG(seed, 0))
	var steps []step
	for count > 0 {
		round, left := make([]step, len(serverFaults)), rng.Perm(len(outages))
		for i, k := range rng.Perm(len(serverFaults)) {
			round[i] = step{fault: serverFaults[k], node: rng.IntN(clusterSize)}
			if !serverFaults[k].relists && len(left) > 0 {
				round[i].outage, left = &outages[left[0]], left[1:]
			}
		}
		for _, s := range round {
			if count > 0 {
				steps, count = append(steps, s), count-s.faults()
			}
		}
	}
	return steps
}

func TestASeedFixesTheSchedule(t *testing.T) {
	text := func(seed uint64, count int) (lines []string) {
		for _, s := range schedule(seed, count) {
			lines = append(lines, s.String())
		}
		return lines
	}
	short, long := text(1, 50), text(1, 100)
	assert.Equal(t, short, long[:len(short)])
	assert.False(t, slices.Equal(short, text(2, 50)))
}
