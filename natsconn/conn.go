package natsconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/switchover"
)

// Conn is an unforked [nats.Conn] that natscout keeps online. Pass c.Conn to
// whatever wants one, such as jetstream.New; closing either closes both.
//
// nats.go sees neither the server list nor the TLS session, so Conn overrides
// the methods that tell of them. Handlers get the inner connection, which lacks
// those. Its ConnectedUrl has the right host and port, but always the scheme nats.
// Its pool holds one server, and its ForceReconnect does not cut a backoff short.
// Do not call its SetServerPool, or connect again with its Opts.
//
// In two rare cases it differs from a plain connection. A server that sends garbage with no
// line end is left at the next line end or after Config.DeadAfter, and not at once. And under
// [nats.RetryOnFailedConnect], a message with headers fails with [nats.ErrHeadersNotSupported]
// until a server has accepted the login, even if one has greeted.
type Conn struct {
	*nats.Conn

	engine  *engine.Engine
	session *engine.Session
}

// Snapshot returns the current server, all candidates and each backend's state.
func (c *Conn) Snapshot() failover.Snapshot { return c.session.Snapshot() }

// Close closes the connection. It waits for at most 10 s for a server that has stopped
// reading; to be sure that the server has all that was published, call Flush or Drain.
func (c *Conn) Close() {
	if c == nil {
		return
	}
	if stream := c.session.Stream(); stream != nil {
		// A write that is blocked holds the lock that nats.go needs to close.
		defer time.AfterFunc(switchover.CloseLimit, func() { stream.Abort(nats.ErrConnectionClosed) }).Stop()
	}
	c.Conn.Close()
	c.engine.Close()
}

const (
	// reconnectWait is how long Move waits for a reconnect that has overtaken it.
	reconnectWait = 2 * time.Second
	// closeFirstWait is how long it waits for one that it has caused.
	closeFirstWait = 10 * time.Second
)

var errNotMoved = fmt.Errorf("natscout: the link was closed for the move, and no other server has accepted the client since: %w",
	nats.ErrMaxAccountConnectionsExceeded)

// Move leaves the current server now, for the selector's next pick, and returns
// once the connection is on it. The current server is left only when the other
// has accepted the login; if none does, Move returns a [*failover.ConnectError]
// and the connection stays where it is. So it does if ctx ends first. Without a
// server its error is [nats.ErrDisconnected], and on a connection that may not
// reconnect it is [errors.ErrUnsupported].
//
// If the account is at its max_connections, Move closes the link first and waits for
// the reconnect. After an error that reconnect goes on, to any server.
func (c *Conn) Move(ctx context.Context) error {
	// IsClosed needs the lock that a blocked publisher holds, so it is asked only
	// when there is no stream to be blocked on.
	stream := c.session.Stream()
	switch {
	case stream == nil && c.IsClosed():
		return nats.ErrConnectionClosed
	case stream == nil:
		return nats.ErrDisconnected
	}
	from := stream.Link()
	err := c.session.Move(ctx)
	switch {
	case err == nil && errors.Is(stream.Err(), failover.ErrMoved):
		if !c.awaitReconnect(ctx, closeFirstWait) || !c.session.HasLeft(from) {
			err = errors.Join(errNotMoved, ctx.Err())
		}
	case err == nil:
		stream.Sync(ctx) // nats.go learns of the new server from its INFO.
	case stream.Err() != nil && c.awaitReconnect(ctx, reconnectWait) && c.session.HasLeft(from):
		err = nil // The server was lost in mid-move, and has been left that way.
	}
	if stream.Err() != nil && c.IsClosed() {
		return nats.ErrConnectionClosed
	}
	return err
}

// awaitReconnect reports whether nats.go gets another stream within limit.
func (c *Conn) awaitReconnect(ctx context.Context, limit time.Duration) bool {
	changed := c.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer c.RemoveStatusListener(changed)
	reconnected := func() bool { return c.session.Stream() != nil && c.IsConnected() }
	if !reconnected() && !c.IsClosed() {
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(limit):
		}
	}
	return reconnected()
}

// Drain is [nats.Conn.Drain].
func (c *Conn) Drain() error { return c.Conn.Drain() }

// ForceReconnect is [nats.Conn.ForceReconnect]. While there is no server, it
// cuts the backoff short.
func (c *Conn) ForceReconnect() error {
	if c.IsReconnecting() {
		c.session.Hurry()
	}
	return c.Conn.ForceReconnect()
}

// TLSConnectionState returns the state of the TLS session with the server.
func (c *Conn) TLSConnectionState() (tls.ConnectionState, error) {
	stream := c.session.Stream()
	if stream == nil {
		return tls.ConnectionState{}, nats.ErrDisconnected
	}
	state, ok := stream.Link().TLS()
	if !ok {
		return state, nats.ErrConnectionNotTLS
	}
	return state, nil
}

// ConnectedUrl returns the URL of the server in use, or "" if there is none.
// It never holds credentials.
func (c *Conn) ConnectedUrl() string { //nolint:revive // the name in nats.go
	if c == nil || !c.IsConnected() {
		return ""
	}
	return c.session.Server().String()
}

// ConnectedUrlRedacted is [Conn.ConnectedUrl].
func (c *Conn) ConnectedUrlRedacted() string { return c.ConnectedUrl() } //nolint:revive // the name in nats.go

// Servers returns the URLs of all known servers.
func (c *Conn) Servers() []string { return c.urls(false) }

// DiscoveredServers returns the URLs of the servers that only gossip knows.
func (c *Conn) DiscoveredServers() []string { return c.urls(true) }

func (c *Conn) urls(onlyGossiped bool) []string {
	urls := []string{}
	for _, e := range c.engine.Servers() {
		if e.Gossiped || !onlyGossiped {
			urls = append(urls, e.String())
		}
	}
	return urls
}

// ServerPool returns all known servers. [Conn.Snapshot] says more about them.
func (c *Conn) ServerPool() []nats.Server {
	var pool []nats.Server
	for _, candidate := range c.Snapshot().Candidates {
		if u, err := url.Parse(candidate.String()); err == nil {
			pool = append(pool, nats.Server{URL: u, Reconnects: candidate.Failures})
		}
	}
	return pool
}

// SetServerPool always fails: servers come from Config.Backends.
func (c *Conn) SetServerPool([]string) error {
	return fmt.Errorf("natscout: SetServerPool: %w: list servers through Config.Backends", errors.ErrUnsupported)
}
