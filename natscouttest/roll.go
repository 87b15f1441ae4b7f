package natscouttest

import (
	"math"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/internal/clientmark"
	"github.com/natscout/natscout/internal/embedded"
)

const (
	// moveLimit is how long natscout's clients have to leave a server. It is the grace
	// period of a server on default settings.
	moveLimit = server.DEFAULT_LAME_DUCK_GRACE_PERIOD
	// closeGrace is the time between telling other clients and closing them.
	closeGrace = 100 * time.Millisecond
	// returnLimit is how long closed clients have to reconnect. It outlasts nats.go's ReconnectWait.
	returnLimit = 3 * time.Second
)

// Roll restarts each server through lame duck mode, one at a time and at the same address.
// With JetStream, every replica catches up before the next server goes. A killed server
// is started first, and one that is paused or cut off ends the test.
//
// As in "natscout roll", the clients that natscout moves are told first, and have up to
// 10 s to leave. They are told twice, so that they do not wait out their MoveWindow. Any other
// client is closed 100 ms after it is told, and has up to 3 s to reconnect before the roll
// goes on. Neither wait lasts longer than the clients need.
//
// Each server takes about half a second, or one to two seconds with JetStream.
func (c *Cluster) Roll() {
	c.t.Helper()
	c.roll((*Server).startInPlace)
}

// Replace is like [Cluster.Roll], but each server comes back at a new address, and the old
// one refuses connections. Clients learn of the new ones from the cluster's own
// announcements, or from [Cluster.Backend].
func (c *Cluster) Replace() {
	c.t.Helper()
	c.roll((*Server).startAtNewAddress)
}

func (c *Cluster) roll(start func(*Server)) {
	c.t.Helper()
	if i := slices.IndexFunc(c.servers, (*Server).isIsolated); i >= 0 {
		c.t.Fatalf("natscouttest: %s is paused or cut off: call Resume or Rejoin before Roll or Replace", c.servers[i].name)
	}
	killed := slices.DeleteFunc(c.Servers(), func(s *Server) bool { return !s.killed })
	running := slices.DeleteFunc(c.Servers(), func(s *Server) bool { return s.killed })
	for _, s := range killed {
		start(s)
	}
	for _, s := range running {
		s.drain()
		c.awaitSettled() // The last server has been catching up while the clients moved.
		staying := c.countStaying()
		s.stopThroughLameDuck()
		start(s)
		embedded.Within(returnLimit, func() bool { return c.countStaying() >= staying })
	}
	c.awaitSettled()
}

// drain keeps new clients away, and waits until natscout's have left.
func (s *Server) drain() {
	s.proxy.Refuse()
	s.draining = true
	s.cluster.list()
	if len(s.cluster.servers) == 1 {
		return // There is nowhere to go.
	}
	notices := map[uint64]int{} // by the connection's ID
	embedded.Within(moveLimit, func() bool {
		leaving, _ := s.clients()
		for _, id := range leaving {
			if notices[id] == 2 {
				continue
			}
			// One that is still logging in cannot be told, and is tried again.
			if err := s.node.LDMClientByID(id); err == nil {
				notices[id]++
			}
		}
		return len(leaving) == 0
	})
}

func (s *Server) stopThroughLameDuck() {
	if !s.node.Leads() {
		s.node.StopGracefully()
		return
	}
	// A server that hands a leadership over waits a whole second before it tells its
	// clients. The handover takes milliseconds, so the remaining steps are taken for it.
	s.node.LameDuck()
	embedded.Within(time.Second, func() bool { return !s.node.Leads() })
	leaving, staying := s.clients()
	for _, id := range slices.Concat(leaving, staying) {
		_ = s.node.LDMClientByID(id) // It fails only for a client that has gone or not logged in.
	}
	time.Sleep(closeGrace)
	s.node.Stop()
}

// clients returns the IDs of the connections that leave on a lame duck notice, and of the others.
func (s *Server) clients() (leaving, staying []uint64) {
	if s.killed {
		return nil, nil
	}
	list, _ := s.node.Connz(&server.ConnzOptions{Limit: math.MaxInt32}) // Only a sort order can be refused.
	for _, conn := range list.Conns {
		if clientmark.Read(conn.Version).Leaves() {
			leaving = append(leaving, conn.Cid)
		} else {
			staying = append(staying, conn.Cid)
		}
	}
	return leaving, staying
}

// countStaying counts the clients that a server has to close.
func (c *Cluster) countStaying() (n int) {
	for _, s := range c.servers {
		_, staying := s.clients()
		n += len(staying)
	}
	return n
}
