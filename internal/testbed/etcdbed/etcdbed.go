// Package etcdbed runs an embedded etcd for tests. It stands apart from
// testbed so that other tests do not link etcd.
package etcdbed

import (
	"context"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/internal/port"
)

// Etcd is a one-member etcd on loopback. Call its methods from the test's own
// goroutine.
type Etcd struct {
	tb        testing.TB
	dir       string
	clientURL url.URL
	peerURL   url.URL
	client    *clientv3.Client
	server    *embed.Etcd // nil while stopped
	rpc       *grpc.Server
}

// Start starts a silent etcd that ends with the test, and waits until it serves.
func Start(tb testing.TB) *Etcd {
	tb.Helper()
	e := &Etcd{
		tb:        tb,
		dir:       tb.TempDir(),
		clientURL: url.URL{Scheme: "http", Host: port.Addr(port.Reserve(tb))},
		peerURL:   url.URL{Scheme: "http", Host: port.Addr(port.Reserve(tb))},
	}
	tb.Cleanup(e.Stop)
	e.start()

	// By default gRPC waits a second or more to redial a restarted server.
	redial := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 2, MaxDelay: 100 * time.Millisecond},
		MinConnectTimeout: testbed.Patience,
	})
	var err error
	e.client, err = clientv3.New(clientv3.Config{
		Endpoints:   []string{e.Endpoint()},
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{redial},
	})
	require.NoError(tb, err)
	tb.Cleanup(func() { e.client.Close() })
	return e
}

func (e *Etcd) start() {
	e.tb.Helper()
	cfg := embed.NewConfig()
	cfg.Dir = e.dir
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = []url.URL{e.clientURL}, []url.URL{e.clientURL}
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = []url.URL{e.peerURL}, []url.URL{e.peerURL}
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.TickMs, cfg.ElectionMs = 10, 100
	cfg.UnsafeNoFsync = true
	cfg.EnableGRPCGateway = false
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	rpc := make(chan *grpc.Server, 1)
	cfg.ServiceRegister = func(s *grpc.Server) { rpc <- s }

	server, err := embed.StartEtcd(cfg)
	require.NoError(e.tb, err)
	testbed.Receive(e.tb, server.Server.ReadyNotify())
	e.server, e.rpc = server, testbed.Receive(e.tb, rpc)
}

// Client returns a silent client that outlasts restarts. It is the same on
// every call, and is closed at clean-up before the server.
func (e *Etcd) Client() *clientv3.Client { return e.client }

// Endpoint returns 127.0.0.1:port, where etcd serves clients.
func (e *Etcd) Endpoint() string { return e.clientURL.Host }

// Stop stops etcd and keeps its data. It may be called again.
func (e *Etcd) Stop() {
	if e.server != nil {
		// Close alone gives open watches five seconds to end.
		e.rpc.Stop()
		e.server.Close()
		e.server = nil
	}
}

// Restart stops etcd if it is running and starts it with the same ports and data.
func (e *Etcd) Restart() {
	e.tb.Helper()
	e.Stop()
	e.start()
	// A read is retried on a stale connection and a write is not, so this one
	// makes Put and Delete safe to call next.
	e.do(clientv3.OpGet("ready"))
}

// Put stores value under key.
func (e *Etcd) Put(key, value string) {
	e.tb.Helper()
	e.do(clientv3.OpPut(key, value))
}

// Delete removes key.
func (e *Etcd) Delete(key string) {
	e.tb.Helper()
	e.do(clientv3.OpDelete(key))
}

func (e *Etcd) do(op clientv3.Op) {
	e.tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
	defer cancel()
	_, err := e.client.Do(ctx, op)
	require.NoError(e.tb, err, "etcd key %q", op.KeyBytes())
}
