package relay

import (
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/proto"
)

// acceptOn starts to accept on listener, and closes the previous one.
func (r *Relay) acceptOn(listener net.Listener) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.accepting.Err() != nil {
		_ = listener.Close()
		return
	}
	r.wg.Go(func() { r.accept(listener) })
	if r.listener != nil {
		_ = r.listener.Close()
	}
	r.listener = listener
}

func (r *Relay) accept(listener net.Listener) {
	for failures := 0; ; {
		local, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // most likely out of file descriptors
			failures++
			backoff.Sleep(r.accepting, backoff.Delay(failures, 5*time.Millisecond, time.Second))
			continue
		}
		failures = 0

		c := r.admit(local)
		if c != nil {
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
	cfg := r.cfg.Load()
	if len(r.conns) >= cfg.MaxConns {
		return nil
	}
	c := &conn{relay: r, cfg: cfg, socket: local, local: local, session: r.nextSession}
	if cfg.TLS != nil {
		c.local = tls.Server(local, cfg.TLS)
	}
	r.nextSession = nil
	if c.session == nil {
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
	if c.cfg.Leaf && !c.toldToReconnect {
		r.nextSession = c.session
	}
	r.mu.Unlock()
	_ = c.socket.Close()
}

// prepareReconnect prepares for a leaf node that is being made to reconnect. It can be back
// before its old connection has drained.
func (r *Relay) prepareReconnect(c *conn, d *engine.Departure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, open := r.conns[c]; open {
		r.nextSession, c.toldToReconnect = r.engine.Session(engine.Client{}), true
		r.nextSession.Finish(d)
	}
}
