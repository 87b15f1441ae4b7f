package natsconn

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/switchover"
)

// errNothingReady fails a dial for which no connection has been prepared.
var errNothingReady = errors.New("natscout: no connection is ready")

// bridge gives the engine's streams to nats.go.
//
// nats.go dials under the lock that Publish needs, but calls its reconnect
// delay callback without that lock. So the search runs in the callback, and the
// dialer only hands over what the search found. With a pool of one server, the
// callback runs before every dial, except the first after ForceReconnect.
//
// nats.go calls both from one goroutine at a time, which owns the search.
type bridge struct {
	user    nats.Options
	engine  *engine.Engine
	session *engine.Session
	nc      *nats.Conn
	opened  chan struct{} // closed once nc is set
	notices notices

	search  *search // running, or nil
	gaveUp  bool
	conn    net.Conn // what the next dial returns
	dialErr error
}

// search is a search of the engine, as nats.go is told of it.
type search struct {
	failures chan error
	outcome  chan outcome
}

type outcome struct {
	stream *switchover.Conn
	err    error
}

func newBridge(user nats.Options) *bridge {
	return &bridge{user: user, opened: make(chan struct{}), notices: notices{lameDuck: user.LameDuckModeHandler}}
}

// client describes nats.go to the engine.
func (b *bridge) client(cfg Config) engine.Client {
	o := b.user
	noReconnect := !o.AllowReconnect || o.MaxReconnect == 0
	return engine.Client{
		Connect:     proto.Client{Name: o.Name, Verbose: o.Verbose, Pedantic: o.Pedantic, NoEcho: o.NoEcho},
		NoReconnect: noReconnect,
		// A program that forbids reconnects does not expect its handlers to hear of one.
		NoMove:  noReconnect && !cfg.Seamless,
		OnMoved: b.moved,
		Stream:  b.streamOptions,
	}
}

func (b *bridge) streamOptions(*dial.Link) switchover.Options {
	return switchover.Options{
		NoEcho: b.user.NoEcho, Inbox: cmp.Or(b.user.InboxPrefix, "_INBOX"), ToClient: b.notices.toClient,
		TooLarge: func(subject string, size int) { b.notices.add(reportTooLarge(subject, size)) },
		Fatal: func(e proto.ServerError) bool {
			// nats.go closes for good on an error that it does not know. That is left
			// to happen only where the client's own subscriptions would provoke the
			// same error from every server.
			return b.user.AllowReconnect && e.Unwrap() == nil && !e.HasPrefix("invalid") && !e.HasPrefix("maximum control line")
		},
	}
}

// moved tells nats.go and the user's handlers of a planned move.
func (b *bridge) moved(move failover.Moved) {
	<-b.opened
	stream := b.session.Stream()
	if b.nc == nil || stream == nil {
		return
	}
	_ = b.nc.SetServerPool(pool(stream)) // It fails only once closed.
	if !move.Seamless {
		b.notices.add(reportMove)
		stream.Announce()
	}
}

// open starts nats.go on the outcome of the first search.
func (b *bridge) open(eng *engine.Engine, session *engine.Session, first outcome) (*nats.Conn, error) {
	defer close(b.opened)
	b.engine, b.session = eng, session

	o := withoutAdopted(b.user)
	o.Servers = []string{nats.DefaultURL} // never dialled
	o.CustomDialer, o.CustomReconnectDelayCB, o.LameDuckModeHandler = b, b.prepare, b.notices.deliver
	o.MaxReconnect, o.SkipHostLookup, o.IgnoreAuthErrorAbort, o.IgnoreDiscoveredServers = -1, true, true, true
	if report := o.ReconnectErrCB; report != nil {
		o.ReconnectErrCB = func(nc *nats.Conn, err error) {
			if !errors.Is(err, errNothingReady) {
				report(nc, err)
			}
		}
	}
	b.dialErr = first.err
	if first.err == nil {
		o.Servers, b.conn = pool(first.stream), newPlayback(first.stream, b.watchForClose)
	} else if strings.Contains(first.err.Error(), "connection refused") {
		b.dialErr = unrefused{first.err}
	}

	if first.err != nil {
		go b.watchForClose()
	}

	var err error
	b.nc, err = o.Connect()
	return b.nc, err
}

// watchForClose ends the engine if nats.go is closed before it is connected again.
// While it is connected it closes its stream, so no goroutine has to wait for that.
func (b *bridge) watchForClose() {
	<-b.opened
	if b.nc == nil {
		return
	}
	changed := b.nc.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer b.nc.RemoveStatusListener(changed)
	if !b.nc.IsClosed() {
		<-changed
	}
	if b.nc.IsClosed() {
		b.engine.Close()
	}
}

// unrefused keeps an error from nats.go's first connect, which replaces any
// that mentions a refused connection with a bare ErrNoServers.
type unrefused struct{ error }

func (e unrefused) Error() string {
	return strings.ReplaceAll(e.error.Error(), "connection refused", "connection was refused")
}

func (e unrefused) Unwrap() error { return e.error }

// pool returns nats.go's server pool for a stream. Any scheme but nats would
// make nats.go repeat a handshake.
func pool(s *switchover.Conn) []string {
	return []string{"nats://" + strings.Replace(s.Link().HostPort(), "%", "%25", 1)}
}

// prepare is the reconnect delay callback. It returns for each failed attempt
// too, so that nats.go reports it in order with its other callbacks.
func (b *bridge) prepare(int) time.Duration {
	<-b.opened
	if b.gaveUp {
		// The loss has been reported; Close would report the failedConn's too.
		b.nc.SetDisconnectErrHandler(nil)
		b.nc.SetDisconnectHandler(nil)
		b.nc.Close()
		return 0
	}
	if b.user.MaxReconnect == 0 {
		b.giveUp(nats.ErrNoServers)
		return 0
	}
	if b.search == nil {
		b.search = b.startSearch()
	}

	select {
	case b.dialErr = <-b.search.failures:
		return 0
	case o := <-b.search.outcome:
		if len(b.search.failures) > 0 { // they came first
			b.search.outcome <- o
			b.dialErr = <-b.search.failures
			return 0
		}
		b.search = nil
		if o.err != nil {
			b.giveUp(o.err)
			return 0
		}
		_ = b.nc.SetServerPool(pool(o.stream)) // It fails only once closed.
		b.conn = newPlayback(o.stream, b.watchForClose)
		return 0
	}
}

// startSearch runs a search, which ends at the latest when the engine closes.
func (b *bridge) startSearch() *search {
	s := &search{outcome: make(chan outcome, 1)}
	limits := engine.Limits{Rounds: max(0, b.user.MaxReconnect), Final: true}
	if b.user.ReconnectErrCB != nil {
		s.failures = make(chan error, 256)
		limits.Failed = func(err error) {
			select {
			case s.failures <- err:
			default:
			}
		}
	}
	go func() {
		stream, err := b.session.Connect(context.Background(), limits)
		s.outcome <- outcome{stream, err}
	}()
	return s
}

// giveUp closes the connection with cause as its LastError. nats.go keeps only
// an error that it has read, so it gets one more connection to read it from.
func (b *bridge) giveUp(cause error) {
	if b.user.NoCallbacksAfterClientClose {
		// Our Close would pass for the user's and silence the handlers. An
		// empty pool makes nats.go close by itself, with a bare ErrNoServers.
		_ = b.nc.SetServerPool(nil)
		return
	}
	b.conn, b.gaveUp = failedConn{err: cause}, true
}

// Dial implements [nats.CustomDialer]. It does no I/O.
func (b *bridge) Dial(_, _ string) (net.Conn, error) {
	conn, err := b.conn, b.dialErr
	b.conn, b.dialErr = nil, nil
	if conn == nil && err == nil {
		err = errNothingReady
	}
	return conn, err
}

// SkipTLSHandshake tells nats.go that TLS is taken care of.
func (*bridge) SkipTLSHandshake() bool { return true }

// discovered stands in for nats.go, which has been told to ignore gossip.
func (b *bridge) discovered() {
	<-b.opened
	if handle := b.nc.DiscoveredServersHandler(); handle != nil && !b.nc.IsClosed() {
		handle(b.nc)
	}
}
