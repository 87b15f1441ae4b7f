// Package relay gives natscout to programs that cannot import it. It listens on
// one stable address, and finds an upstream server for each client or leaf node
// that connects, with that server's transport and login.
//
// The local side is never told another address. When its upstream is lost it is
// disconnected, and its ordinary reconnect lands on a good server.
package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/proto"
)

// Relay is a running relay. It is safe for concurrent use.
type Relay struct {
	cfg      Config
	engine   *engine.Engine
	listener net.Listener

	accepting  context.Context // ends with the listener, and ends handshakes
	stopAccept context.CancelFunc
	serving    context.Context // ends all connections
	stopServe  context.CancelFunc
	wg         sync.WaitGroup

	mu     sync.Mutex
	conns  map[*conn]struct{}
	latest *engine.Session // the last to get an upstream
	spare  *engine.Session // that of the last leaf node to leave

	marks loopMarks
}

// Listen starts a relay. It waits for the backends as a first connect does, and
// fails if one is misconfigured, but needs no server to be up. ctx bounds only
// this call.
func Listen(ctx context.Context, cfg Config) (*Relay, error) {
	cfg, err := cfg.prepared()
	if err != nil {
		return nil, fmt.Errorf("relay: %w", err)
	}
	r := &Relay{cfg: cfg, conns: map[*conn]struct{}{}}
	if r.engine, err = engine.Start(ctx, cfg.Upstream, engine.Options{Leaf: cfg.Leaf, Compression: dial.Compression{Mode: cfg.Compression, Thresholds: cfg.CompressionThresholds}}); err != nil {
		return nil, fmt.Errorf("relay: upstream: %w", err)
	}
	if err = context.Cause(ctx); err == nil {
		r.listener, err = net.Listen("tcp", cfg.Listen)
	}
	if err != nil {
		r.engine.Close()
		return nil, fmt.Errorf("relay: %w", err)
	}
	r.serving, r.stopServe = context.WithCancel(context.Background())
	r.accepting, r.stopAccept = context.WithCancel(r.serving)
	r.wg.Go(r.accept)
	return r, nil
}

// Addr returns the address that the relay listens on.
func (r *Relay) Addr() net.Addr { return r.listener.Addr() }

// URL returns the relay's address as a NATS URL, without the token.
func (r *Relay) URL() string { return "nats://" + r.Addr().String() }

// String returns [Relay.URL].
func (r *Relay) String() string { return r.URL() }

// Conns returns the number of local connections.
func (r *Relay) Conns() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.conns)
}

// Snapshot returns all candidates and each backend's state. Its current server
// is that of the newest connection that has one, or else the last in use.
func (r *Relay) Snapshot() failover.Snapshot {
	r.mu.Lock()
	session := r.latest
	for c := range r.conns {
		if session == nil || session.Stream() != nil {
			break
		}
		if c.session.Stream() != nil {
			session = c.session
		}
	}
	r.mu.Unlock()
	if session == nil {
		return r.engine.Snapshot()
	}
	return session.Snapshot()
}

// Close stops the relay and ends its connections.
func (r *Relay) Close() error {
	r.stopServe()
	return r.Shutdown(context.Background())
}

// Shutdown stops accepting, tells each local side that no more is coming, and
// passes on what they have sent until they hang up. If ctx ends first, it ends
// the remaining connections and returns ctx's error.
func (r *Relay) Shutdown(ctx context.Context) error {
	r.stopAccept()
	_ = r.listener.Close() // fails only if it is closed already
	stop := context.AfterFunc(ctx, r.stopServe)
	r.wg.Wait()
	r.stopServe()
	r.engine.Close()
	if !stop() {
		return ctx.Err()
	}
	return nil
}

func (r *Relay) accept() {
	for failures := 0; ; {
		local, err := r.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // most likely out of file descriptors
			failures++
			backoff.Sleep(r.accepting, backoff.Delay(failures, 5*time.Millisecond, time.Second))
			continue
		}
		failures = 0

		if c := r.admit(local); c != nil {
			r.wg.Go(func() {
				defer r.release(c)
				c.serve()
			})
		} else {
			// A fresh socket has room for this, so it cannot block.
			_, _ = local.Write(append([]byte("INFO {}\r\n"), proto.ServerError(nats.MAX_CONNECTIONS_ERR).Line()...))
			_ = local.Close()
		}
	}
}

// admit returns the state for a new connection, or nil if the relay is full.
func (r *Relay) admit(local net.Conn) *conn {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.conns) >= r.cfg.MaxConns {
		return nil
	}
	c := &conn{relay: r, local: local, session: r.spare}
	if r.spare = nil; c.session == nil {
		c.session = r.engine.Session(engine.Client{})
	}
	r.conns[c] = struct{}{}
	return c
}

func (r *Relay) connected(c *conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest = c.session
}

// release closes a connection. A leaf node's next one goes on with the same
// session, and so with its backoff: leaf nodes retry at a fixed pace.
func (r *Relay) release(c *conn) {
	r.mu.Lock()
	delete(r.conns, c)
	if r.cfg.Leaf && !c.sentAway {
		r.spare = c.session
	}
	r.mu.Unlock()
	_ = c.local.Close()
}

// expectBack prepares for a leaf node that is being sent away. It can be back
// before its old connection has drained.
func (r *Relay) expectBack(c *conn, d *engine.Departure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, open := r.conns[c]; open && r.cfg.Leaf {
		r.spare, c.sentAway = r.engine.Session(engine.Client{}), true
		r.spare.Finish(d)
	}
}
