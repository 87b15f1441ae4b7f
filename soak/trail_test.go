package soak

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A frozen route keeps a node's copies of messages. A subscriber who gets them
// on another node, and is back on that one before the thaw, gets them again,
// whatever its library. A starved machine can chase a client round like that, so
// this is the one case in which a second copy is no finding.

// followTrails notes which nodes each client is on, until end.
func (f *fleet) followTrails() (end func()) {
	for _, c := range f.clients {
		c.setTrail([]string{})
		c.arrive(c.node())
	}
	return func() {
		for _, c := range f.clients {
			c.setTrail(nil)
		}
	}
}

func (c *client) setTrail(trail []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trail = trail
}

func (c *client) arrive(node string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trail != nil && node != "" {
		c.trail = slices.Compact(append(c.trail, node))
	}
}

// cameBack reports whether the client has returned to a node from another.
func (c *client) cameBack() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(slices.Compact(slices.Sorted(slices.Values(c.trail)))) < len(c.trail)
}

func TestOnlyAReturnOnATrailExcusesACopy(t *testing.T) {
	cameBack := func(trail []string, nodes ...string) bool {
		c := &client{trail: trail}
		for _, node := range nodes {
			c.arrive(node)
		}
		return c.cameBack()
	}
	assert.True(t, cameBack([]string{"n1"}, "n2", "n1"))
	assert.False(t, cameBack([]string{"n1"}, "n1", "n2", "n2", "n3"))
	assert.False(t, cameBack(nil, "n1", "n2", "n1"))
}
