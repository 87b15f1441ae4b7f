package testbed

import (
	"crypto/tls"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed/internal/port"
)

// Option adjusts a server's options before it first starts.
type Option func(*server.Options)

// Name sets the server's name. Given to [StartCluster], it is the prefix of
// the nodes' names.
func Name(name string) Option {
	return func(o *server.Options) { o.ServerName = name }
}

// JetStream turns JetStream on, with a new store directory for each server.
func JetStream(tb testing.TB) Option {
	return func(o *server.Options) { o.JetStream, o.StoreDir = true, tb.TempDir() }
}

// NoAdvertise keeps a cluster from announcing its servers' addresses.
func NoAdvertise() Option {
	return func(o *server.Options) { o.Cluster.NoAdvertise = true }
}

// UserPassword requires this user and password.
func UserPassword(user, password string) Option {
	return func(o *server.Options) { o.Username, o.Password = user, password }
}

// Token requires this token.
func Token(token string) Option {
	return func(o *server.Options) { o.Authorization = token }
}

// NKey admits the user with this public nkey.
func NKey(public string) Option {
	return func(o *server.Options) { o.Nkeys = append(o.Nkeys, &server.NkeyUser{Nkey: public}) }
}

// TLS requires a TLS handshake after INFO, and a client certificate if cfg does.
func TLS(cfg *tls.Config) Option {
	return func(o *server.Options) {
		o.TLS, o.TLSConfig = true, cfg
		o.TLSVerify = cfg.ClientAuth == tls.RequireAndVerifyClientCert || cfg.ClientAuth == tls.RequireAnyClientCert
	}
}

// TLSFirst is like [TLS], with the handshake before INFO.
func TLSFirst(cfg *tls.Config) Option {
	return func(o *server.Options) {
		TLS(cfg)(o)
		o.TLSHandshakeFirst = true
	}
}

// Server is an embedded NATS server. [Server.Restart] replaces the embedded
// field, so do not call promoted methods while it runs.
type Server struct {
	*server.Server

	tb       testing.TB
	opts     *server.Options
	cluster  *Cluster   // nil for a lone server
	mu       sync.Mutex // guards the Server field
	lameDuck sync.WaitGroup
}

// StartServer starts a silent server on a port of its own and waits until it
// accepts clients.
func StartServer(tb testing.TB, opts ...Option) *Server {
	tb.Helper()
	s := newServer(tb, opts)
	s.start()
	tb.Cleanup(s.Stop)
	return s
}

func newServer(tb testing.TB, opts []Option) *Server {
	tb.Helper()
	s := &Server{tb: tb, opts: &server.Options{
		Host:   port.Host,
		Port:   port.Reserve(tb),
		NoLog:  true,
		NoSigs: true,
		// The defaults of two seconds can pass on a busy machine.
		AuthTimeout: Patience.Seconds(),
		TLSTimeout:  Patience.Seconds(),
	}}
	s.apply(opts)
	return s
}

func (s *Server) apply(opts []Option) {
	for _, opt := range opts {
		opt(s.opts)
	}
}

func (s *Server) start() {
	s.tb.Helper()
	opts := s.opts.Clone()
	if s.cluster != nil {
		opts.Routes = s.cluster.routesFor(s)
	}
	srv, err := server.NewServer(opts)
	require.NoError(s.tb, err)
	srv.Start()
	s.mu.Lock()
	s.Server = srv
	s.mu.Unlock()
	// Given a longer wait, ReadyForConnections polls only every 25 ms.
	ready := func() bool { return srv.ReadyForConnections(100 * time.Microsecond) }
	Eventually(s.tb, ready, "server on %s did not start", s.HostPort())
}

// current returns the latest incarnation, or nil before the first start.
func (s *Server) current() *server.Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Server
}

// URL returns nats://127.0.0.1:port, whether or not the server is running.
func (s *Server) URL() string { return "nats://" + s.HostPort() }

// HostPort returns 127.0.0.1:port, whether or not the server is running.
func (s *Server) HostPort() string { return port.Addr(s.opts.Port) }

// Stop shuts the server down and waits until it has. It may be called again,
// and from any goroutine. The port refuses connections from then on.
func (s *Server) Stop() {
	srv := s.current()
	srv.Shutdown()
	srv.WaitForShutdown()
	s.lameDuck.Wait()
}

// Restart stops the server if it is running and starts it with the same port,
// options and store, and a new ID. A cluster node rejoins the running nodes.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Stop()
	for _, p := range []int{s.opts.Port, s.opts.Cluster.Port, s.opts.LeafNode.Port, s.opts.Websocket.Port} {
		if p > 0 {
			port.AwaitFree(s.tb, port.Addr(p))
		}
	}
	s.start()
	if s.cluster != nil {
		s.cluster.waitForMesh()
	}
}

// RestartOnNewPorts is like [Server.Restart] with new client and cluster ports,
// after which it applies opts. Nothing else may use the server while it runs.
func (s *Server) RestartOnNewPorts(opts ...Option) {
	s.tb.Helper()
	s.Stop()
	s.opts.Port = port.Reserve(s.tb)
	if s.cluster != nil {
		s.opts.Cluster.Port = port.Reserve(s.tb)
	}
	s.apply(opts)
	s.Restart()
}

// LameDuck starts lame duck mode in the background. The server tells its
// clients, and begins to close them after its LameDuckGracePeriod (10 s unless
// an Option sets it). With no clients it stops at once.
func (s *Server) LameDuck() {
	s.lameDuck.Go(s.current().LameDuckShutdown)
}
