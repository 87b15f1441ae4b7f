// Package relay gives natscout to programs that cannot import it. It listens on
// one stable address, and finds an upstream server for each client or leaf node
// that connects, with that server's transport and login.
//
// The local side is never told another address. In a planned move a client keeps
// its socket and loses nothing. When its upstream is lost it is disconnected, and
// its ordinary reconnect lands on a good server.
//
// The relay buffers little, so a slow client or server slows the other down. A
// client in verbose mode gets a few extra +OK lines in a move.
//
// If a server refuses a client's password or token, the relay tries the other
// servers before it tells the client. A leaf node, or a client that signs a nonce,
// gets the refusal at once, and its next attempt goes to another server.
package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/engine"
)

// Relay is a running relay. It is safe for concurrent use.
type Relay struct {
	id     string // tells it from another relay in front of the same server
	cfg    atomic.Pointer[Config]
	logger *slog.Logger // or nil
	engine *engine.Engine

	// A relay stops in three steps. The end of each context ends those above it too.
	listening    context.Context // ends with the listeners
	endListening context.CancelCauseFunc
	hosting      context.Context // ends handshakes, and tells each local side that no more is coming
	stopHosting  context.CancelFunc
	serving      context.Context // ends all connections
	stopServe    context.CancelFunc
	wg           sync.WaitGroup

	reloading sync.Mutex // held by Reload; taken before mu

	mu          sync.Mutex
	listeners   []listener // replaced as a whole
	conns       map[*conn]struct{}
	latest      *engine.Session // the last to get an upstream
	nextSession *engine.Session // for the next connection: that of the last leaf node to leave

	refusing   atomic.Int32 // connections that are being told that the relay is full
	counters   counters
	departures departures
	ready      readiness
}

// Listen starts a relay. It waits for the backends as a first connect does, and
// fails if one is misconfigured, but needs no server to be up. ctx bounds only
// this call.
func Listen(ctx context.Context, cfg Config) (*Relay, error) {
	cfg, err := cfg.prepared()
	if err != nil {
		return nil, fmt.Errorf("relay: %w", err)
	}
	compression, err := cfg.compression()
	if err != nil {
		return nil, fmt.Errorf("relay: %w", err)
	}
	r := &Relay{id: rand.Text(), logger: cfg.Upstream.Logger, conns: map[*conn]struct{}{}}
	r.cfg.Store(&cfg)
	r.engine, err = engine.Start(ctx, cfg.Upstream, engine.Options{Leaf: cfg.Leaf, Compression: compression})
	if err != nil {
		return nil, fmt.Errorf("relay: upstream: %w", err)
	}
	listeners, err := openListeners(ctx, &cfg, nil)
	if err != nil {
		r.engine.Close()
		return nil, fmt.Errorf("relay: %w", err)
	}
	r.serving, r.stopServe = context.WithCancel(context.Background())
	r.hosting, r.stopHosting = context.WithCancel(r.serving)
	r.listening, r.endListening = context.WithCancelCause(r.hosting)
	r.acceptOn(listeners)
	return r, nil
}

// Reload replaces the Config, and keeps the connections. They go by the new Upstream
// from now on, while the other fields apply to those that come later. Leaf cannot
// change, and the first Config's OnEvent and Logger stay. After an error nothing has
// changed. ctx bounds the wait for the new backends.
func (r *Relay) Reload(ctx context.Context, cfg Config) error {
	r.reloading.Lock()
	defer r.reloading.Unlock()
	old := r.cfg.Load()
	cfg, err := cfg.prepared()
	switch {
	case err != nil:
		return fmt.Errorf("relay: %w", err)
	case r.listening.Err() != nil:
		return fmt.Errorf("relay: %w", context.Cause(r.listening))
	case cfg.Leaf != old.Leaf:
		return errors.New("relay: Config.Leaf cannot change while the relay runs")
	}
	compression, err := cfg.compression()
	if err != nil {
		return fmt.Errorf("relay: %w", err)
	}

	open := r.currentListeners()
	listeners, err := openListeners(ctx, &cfg, open)
	if err != nil {
		return fmt.Errorf("relay: %w", err)
	}
	if err := r.engine.Reconfigure(ctx, cfg.Upstream, compression); err != nil {
		closeListeners(except(listeners, open))
		return fmt.Errorf("relay: upstream: %w", err)
	}
	r.cfg.Store(&cfg)
	r.acceptOn(listeners)
	return nil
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
	r.stopListening(net.ErrClosed)
	r.stopServe()
	return r.Shutdown(context.Background())
}

// Shutdown stops accepting, tells each local side that no more is coming, and
// passes on what they have sent until they hang up. If ctx ends first, it ends
// the remaining connections and returns ctx's error.
func (r *Relay) Shutdown(ctx context.Context) error {
	r.stopListening(net.ErrClosed)
	r.stopHosting()
	stop := context.AfterFunc(ctx, r.stopServe)
	r.wg.Wait()
	r.stopServe()
	r.engine.Close()
	if !stop() {
		return ctx.Err()
	}
	return nil
}

func (r *Relay) log(level slog.Level, msg string, args ...any) {
	if r.logger != nil {
		r.logger.Log(context.Background(), level, msg, args...)
	}
}
