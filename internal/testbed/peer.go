package testbed

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed/internal/port"
)

// DeadURL returns the URL of a loopback port that refuses connections and that
// no other test is given while this one runs.
func DeadURL(tb testing.TB) string {
	tb.Helper()
	return "nats://" + port.Addr(port.Reserve(tb))
}

// Peer is a TCP server that follows a script.
type Peer struct{ listener }

// StartPeer runs script for each connection, in a goroutine of its own. When
// script returns, the connection stays open, and its input is discarded, until
// the client closes it or the test ends; to hang up, script closes it.
//
// Clean-up closes the connections and waits for the scripts, so one that
// blocks on anything else must also watch tb.Context().
func StartPeer(tb testing.TB, script func(net.Conn)) *Peer {
	tb.Helper()
	p := &Peer{}
	p.listen(tb, func(_ context.Context, conn net.Conn) {
		defer p.open.Add(-1)
		script(conn)
		_, _ = io.Copy(io.Discard, conn) // any error means that it has ended
	})
	return p
}

// StartSilent starts a peer that accepts and reads, and never writes.
func StartSilent(tb testing.TB) *Peer {
	tb.Helper()
	return StartPeer(tb, func(net.Conn) {})
}

// listener is the accepting side of a [Peer] or a [Proxy].
type listener struct {
	ln       net.Listener
	accepted atomic.Int64
	open     atomic.Int64
	wg       sync.WaitGroup

	mu     sync.Mutex
	closed bool
	conns  map[net.Conn]context.CancelFunc
}

// listen calls serve for each connection, with a context that ends when the
// connection is cut. serve takes the connection off the open count.
func (l *listener) listen(tb testing.TB, serve func(context.Context, net.Conn)) {
	tb.Helper()
	ln, err := net.Listen("tcp", port.Addr(port.Reserve(tb)))
	require.NoError(tb, err)
	l.ln, l.conns = ln, map[net.Conn]context.CancelFunc{}
	l.wg.Go(func() {
		for {
			conn, err := ln.Accept()
			if err != nil {
				return
			}
			l.admit(conn, serve)
		}
	})
	tb.Cleanup(l.Close)
}

func (l *listener) admit(conn net.Conn, serve func(context.Context, net.Conn)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		conn.Close()
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	l.conns[conn] = cancel
	l.open.Add(1)
	l.accepted.Add(1)
	l.wg.Go(func() {
		defer func() {
			cancel()
			conn.Close()
			l.mu.Lock()
			defer l.mu.Unlock()
			delete(l.conns, conn)
		}()
		serve(ctx, conn)
	})
}

// URL returns nats://127.0.0.1:port.
func (l *listener) URL() string { return "nats://" + l.HostPort() }

// HostPort returns 127.0.0.1:port.
func (l *listener) HostPort() string { return l.ln.Addr().String() }

// Accepted returns the number of connections accepted so far.
func (l *listener) Accepted() int { return int(l.accepted.Load()) }

// Open returns the number of connections that have been neither closed by the
// client nor hung up on. A close is seen once all before it has been read.
func (l *listener) Open() int { return int(l.open.Load()) }

// Cut closes the current connections. New ones are still accepted.
func (l *listener) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn, cancel := range l.conns {
		cancel()
		conn.Close()
	}
}

// Close closes the current connections and refuses new ones. It may be called
// again.
func (l *listener) Close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.ln.Close()
	l.Cut()
	l.wg.Wait()
}
