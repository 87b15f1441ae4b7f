// Package dial makes one connection to one server and keeps watch on it.
//
// [Dialer.Dial] gets as far as the server's greeting, [Link.Login] logs in,
// and [Link.Stream] turns the result into a net.Conn that reports INFO
// messages and notices when the server stops answering.
package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/websocket"
)

// Target is a server, with the settings that apply to it.
type Target struct {
	Server   discovery.Server
	Settings discovery.Settings
}

// route is a Target that is ready to dial.
type route struct {
	Target
	dialer      *Dialer
	addr        address.Address
	tls         *tls.Config
	tlsRequired bool
	proxy       *proxy // nil for none
	request     websocket.Request
}

func (r *route) fail(stage failover.Stage, err error) *failover.AttemptError {
	return &failover.AttemptError{Server: r.Server, Stage: stage, Err: err}
}

// Link is a connection that a server has greeted.
type Link struct {
	*route
	endpoint string   // the address that was dialled, or asked of the proxy
	socket   net.Conn // closing it ends all I/O at once
	conn     net.Conn // socket, or what is layered on it
	tlsConn  *tls.Conn
	ws       *websocket.Conn
	direct   atomic.Bool // the server has announced the address that was used
	unread   []byte      // read from conn, not yet consumed

	info          proto.Info
	authenticated bool          // info did not come in the clear ahead of TLS
	greetRTT, rtt time.Duration // of the first step, and of the login
	secrets       []string
}

// Info returns the server's latest INFO of the handshake. It is authenticated
// unless it came in the clear on a link that then started TLS; if so, neither
// its server list nor its lame duck flag is to be believed.
func (l *Link) Info() (info proto.Info, authenticated bool) { return l.info, l.authenticated }

// RTT estimates the round trip by the login's or, before that, by the first
// step of the handshake, which takes one whether it is TLS, upgrade or INFO.
func (l *Link) RTT() time.Duration { return cmp.Or(l.rtt, l.greetRTT) }

// HostPort returns the server's host and port as its URL has them.
func (l *Link) HostPort() string { return l.addr.HostPort() }

// TLS returns the state of the link's TLS session, if it has one.
func (l *Link) TLS() (tls.ConnectionState, bool) {
	if l.tlsConn == nil {
		return tls.ConnectionState{}, false
	}
	return l.tlsConn.ConnectionState(), true
}

// Close ends the link, with a WebSocket or TLS goodbye if that can be sent at once.
func (l *Link) Close() error {
	if l.conn != l.socket {
		defer time.AfterFunc(100*time.Millisecond, l.abort).Stop()
	}
	return l.conn.Close()
}

// CloseWrite tells the server that nothing more will be sent, with a WebSocket
// close frame, a TLS close_notify or a TCP half-close. Reading goes on until the
// server ends its side. If a custom dialer's connection has no way to say so,
// the error is [errors.ErrUnsupported].
func (l *Link) CloseWrite() error {
	if conn, ok := l.conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (l *Link) abort() { _ = l.socket.Close() }

// ErrOutrun is the cause with which to cancel an attempt that lost a race.
var ErrOutrun = fmt.Errorf("%w: another was faster", failover.ErrAbandoned)

// tlsCourtesy is how long the loser of a race may go on with a TLS handshake.
// A server logs an error for each client that hangs up in the middle of one.
const tlsCourtesy = 250 * time.Millisecond

// step runs one stage of the handshake under the stage timeout. It interrupts
// f by closing the socket, since a custom dialer's may ignore deadlines.
func (l *Link) step(ctx context.Context, stage failover.Stage, f func(context.Context) error) *failover.AttemptError {
	ctx, cancel := l.dialer.stageContext(ctx)
	defer cancel()
	work, endWork := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if stage == failover.StageTLS && errors.Is(context.Cause(ctx), ErrOutrun) {
			backoff.Sleep(work, tlsCourtesy)
		}
		endWork()
		l.abort()
	})

	start := time.Now()
	err := f(work)
	l.greetRTT = cmp.Or(l.greetRTT, time.Since(start))
	endWork()
	if !stop() {
		err = context.Cause(ctx)
	}
	if err == nil {
		return nil
	}
	l.abort()
	if isTLSAlert(err) && stage != failover.StageProxy {
		// Under TLS 1.3, a refused client certificate shows on the next read.
		stage, err = failover.StageTLS, tlsError(err)
	}
	return l.fail(stage, err)
}

func (d *Dialer) stageContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, d.Timeout, timeoutError(d.Timeout))
}

// timeoutError is a stage's timeout. It is not context.DeadlineExceeded, which
// callers take to mean that their own context has ended.
type timeoutError time.Duration

func (e timeoutError) Error() string { return "no answer within " + time.Duration(e).String() }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Unwrap() error   { return os.ErrDeadlineExceeded }
