package procbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/embedded/port"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

// Server is one member of a cluster. It keeps its name and its store through restarts.
type Server struct {
	cluster   *Cluster
	name, dir string

	port, routePort int
	process         *program.Process
}

// Name returns the server's server_name.
func (s *Server) Name() string { return s.name }

// URL returns the server's present URL, with no login.
func (s *Server) URL() string {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	return "nats://" + port.Addr(s.port)
}

// Process returns the server's latest process, for its log and for signals.
func (s *Server) Process() *program.Process {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	return s.process
}

// Running reports whether the server's process has yet to end.
func (s *Server) Running() bool {
	select {
	case <-s.Process().Exited():
		return false
	default:
		return true
	}
}

// Start starts a stopped server, and waits until it accepts clients. Its replicas may
// still be behind.
func (s *Server) Start() {
	tb := s.cluster.tb
	tb.Helper()
	file := filepath.Join(s.dir, "server.conf")
	require.NoError(tb, os.WriteFile(file, []byte(s.config()), 0o600))
	cmd := exec.Command(s.cluster.program, "--config", file)
	if s.cluster.cfg.Version == Oldest {
		// As 2.10 starts, the goroutine that sends for Raft can run before the system account is
		// stored. That server then never joins a group. With one thread the goroutine has to wait.
		cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	}
	process := program.Start(tb, cmd)
	s.cluster.mu.Lock()
	s.process = process
	s.cluster.mu.Unlock()
	testbed.Eventually(tb, func() bool { return !s.Running() || strings.Contains(process.Output(), "Server is ready") }, s.name)
	require.True(tb, s.Running(), "%s has exited", s.name)
}

// Kill ends the server's process without warning.
func (s *Server) Kill() { s.Process().Stop() }

// Stop puts a running server into lame duck mode, and waits until it has exited. That takes
// up to two seconds, and another for each client that stays.
func (s *Server) Stop() {
	tb, process := s.cluster.tb, s.Process()
	tb.Helper()
	if s.Running() {
		require.NoError(tb, exec.Command(s.cluster.program, "--signal", fmt.Sprint("ldm=", process.Pid)).Run())
		<-process.Exited() // The server's lame_duck_duration bounds this wait.
	}
}

// Restart stops the server through lame duck mode, and starts it on the same ports.
func (s *Server) Restart() {
	s.Stop()
	s.Start()
}

// RestartOnNewPorts is [Server.Restart] onto other ports, for clients and for routes.
func (s *Server) RestartOnNewPorts() {
	s.Stop()
	client, route := port.Reserve(s.cluster.tb), port.Reserve(s.cluster.tb)
	s.cluster.mu.Lock()
	s.port, s.routePort = client, route
	s.cluster.mu.Unlock()
	s.Start()
}

// configFormat has the shortest lame_duck_duration that a server accepts.
const configFormat = `
server_name: %s
listen: %q
lame_duck_grace_period: "1s"
lame_duck_duration: "30s"
jetstream { store_dir: %q, max_memory_store: 1GB, max_file_store: 2GB }
cluster { name: procbed, listen: %q, routes: [%s] }
system_account: ` + SystemAccount + `
accounts {
  ` + SystemAccount + ` { users: [{ user: ` + SystemUser + `, password: "` + SystemPassword + `" }] }
  ` + AppAccount + ` { jetstream: enabled, users: [{ user: ` + AppUser + `, password: "` + AppPassword + `" }] }
}
%s
`

func (s *Server) config() string {
	c, extra := s.cluster, ""
	if c.cfg.Extra != nil {
		extra = c.cfg.Extra(s.name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var routes []string
	for _, peer := range c.servers {
		routes = append(routes, fmt.Sprintf("%q", "nats://"+port.Addr(peer.routePort)))
	}
	return fmt.Sprintf(configFormat, s.name, port.Addr(s.port), s.dir, port.Addr(s.routePort), strings.Join(routes, ", "), extra)
}
