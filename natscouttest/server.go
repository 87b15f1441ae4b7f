package natscouttest

import (
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/internal/embedded"
	"github.com/natscout/natscout/internal/embedded/port"
)

// Server is one server of a [Cluster]. It keeps its name when it is restarted or replaced.
type Server struct {
	cluster *Cluster
	name    string
	node    *embedded.Server
	// proxy is the only way in that clients learn of, so a fault in it is one of the server.
	proxy *embedded.Proxy

	killed, paused, cutOff, draining bool
}

// Name returns the name that the server gives its clients.
func (s *Server) Name() string { return s.name }

// URL returns the server's current URL, whether or not it is running.
func (s *Server) URL() string {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	if s.cluster.ca != nil {
		return "tls://" + s.proxy.HostPort()
	}
	return s.proxy.URL()
}

// Embedded returns the nats-server itself, to ask for its clients, its subscriptions or
// what it leads. A restart makes a new one. Connect to [Server.URL], not to its own address.
func (s *Server) Embedded() *server.Server { return s.node.Server }

// Kill stops the server as if its process had died. Its clients and its peers get no
// warning, what was in flight is lost, and its address refuses connections. Unlike a
// dead process, it does write its JetStream store out. [Server.Restart] undoes it.
func (s *Server) Kill() {
	if s.killed {
		return
	}
	s.proxy.Refuse()
	s.node.Kill(append(s.cluster.mesh.RoutesOf(s.node), s.proxy)...)
	s.noteStopped()
}

// LameDuck stops the server through its own lame duck mode, as a signal does, and returns
// once it has stopped. From then on it counts as killed. Unlike in [Cluster.Roll], all
// clients are told at once, none is waited for, and the backend gives no warning.
//
// The server keeps its clients for 100 ms. For natscout's clients to move in time, let
// [Config.Options] set a LameDuckGracePeriod above their MoveWindow, and a longer LameDuckDuration.
func (s *Server) LameDuck() {
	s.proxy.Refuse()
	s.node.StopGracefully()
	s.proxy.Thaw()
	// A restart cuts the proxy's connections, which may still hold the server's last words.
	embedded.Within(time.Second, func() bool { return s.proxy.Open() == 0 })
	s.noteStopped()
}

// Restart kills the server if it is running, and starts it at the same address with the
// same store. It returns once the server has rejoined the others that it can reach. If
// none is killed, paused or cut off, it also waits until every replica has caught up.
func (s *Server) Restart() {
	s.cluster.t.Helper()
	s.Kill()
	s.startInPlace()
	s.cluster.awaitSettled()
}

// Replace is like [Server.Restart], but the server comes back at a new address, and the
// old one refuses connections.
func (s *Server) Replace() {
	s.cluster.t.Helper()
	s.Kill()
	s.startAtNewAddress()
	s.cluster.awaitSettled()
}

// Pause makes the server fall silent to its clients and its peers, as a stopped process
// does. Connections stay open and new ones are accepted, but nothing is answered. The
// server's own timers go on. [Server.Resume] undoes it.
func (s *Server) Pause() {
	s.paused = true
	s.proxy.Freeze()
	s.cluster.applyFaults()
}

// Resume ends a [Server.Pause], and passes on what was sent meanwhile. It waits for the
// cluster as [Server.Restart] does.
func (s *Server) Resume() {
	s.cluster.t.Helper()
	s.paused = false
	s.cluster.applyFaults()
	s.proxy.Thaw()
	s.cluster.awaitSettled()
}

// CutOff silences the routes between the server and its peers, as a network partition
// does. The server goes on answering its own clients. [Server.Rejoin] undoes it.
func (s *Server) CutOff() {
	s.cutOff = true
	s.cluster.applyFaults()
}

// Rejoin ends a [Server.CutOff]. It waits for the cluster as [Server.Restart] does.
func (s *Server) Rejoin() {
	s.cluster.t.Helper()
	s.cutOff = false
	s.cluster.applyFaults()
	s.cluster.awaitSettled()
}

func (s *Server) isIsolated() bool { return s.paused || s.cutOff }

func (s *Server) noteStopped() {
	s.killed, s.paused, s.cutOff = true, false, false
	s.cluster.applyFaults()
	s.cluster.list()
}

func (s *Server) startInPlace() {
	s.cluster.t.Helper()
	s.node.Restart()
	s.admitClients()
}

func (s *Server) startAtNewAddress() {
	s.cluster.t.Helper()
	s.proxy.Close()
	s.node.RestartOnNewPorts(s.advertiseNewProxy)
	s.admitClients()
}

// admitClients lets clients in only once the routes have settled, since a message can be
// lost while two servers have two routes between them.
func (s *Server) admitClients() {
	s.cluster.t.Helper()
	s.killed, s.draining = false, false
	s.cluster.mesh.AwaitMeshOf(s.cluster.t, s.cluster.reachable())
	s.proxy.Reopen()
	s.cluster.list()
}

// advertiseNewProxy gives the server a new address, which refuses connections for now.
func (s *Server) advertiseNewProxy(o *server.Options) {
	proxy := embedded.StartProxy(s.cluster.t, port.Addr(o.Port))
	proxy.Refuse()
	o.ClientAdvertise = proxy.HostPort()
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	s.proxy = proxy
}
