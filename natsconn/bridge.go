package natsconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/clientmark"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/switchover"
)

// maxFailures is how many failed attempts may wait for the ReconnectErrHandler.
const maxFailures = 256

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
	user    userOptions
	engine  *engine.Engine
	session *engine.Session
	nc      atomic.Pointer[nats.Conn]
	opened  sync.WaitGroup // done once nc is set, or is known not to be coming soon
	notices notices

	search  *search // running, or nil
	info    []byte  // the JSON with which the latest stream began, or nil
	gaveUp  bool
	conn    net.Conn // what the next dial returns
	dialErr error
}

// userOptions are those of the user's options that still matter once nats.go has the others.
type userOptions struct {
	allowReconnect        bool
	noEcho                bool
	noCallbacksAfterClose bool
	maxReconnect          int
	inboxPrefix           string
	reconnectErr          nats.ConnErrHandler
}

// search is a search of the engine, as nats.go is told of it.
type search struct {
	failures chan failure
	outcome  chan outcome
	refusal  error // the latest that nats.go was told of, or nil
}

type failure struct {
	err        *failover.AttemptError
	newRefusal bool
}

type outcome struct {
	stream *switchover.Conn
	err    error
}

// newBridge starts an engine for cfg and the user's options. opts holds what the caller
// knows beyond those, and check may be nil.
func newBridge(ctx context.Context, cfg Config, user nats.Options, opts engine.Options, check *copyCheck) (*bridge, error) {
	if err := adoptOptions(&cfg, user); err != nil {
		return nil, err
	}
	b := &bridge{notices: notices{lameDuck: user.LameDuckModeHandler}}
	b.opened.Add(1)
	b.user = userOptions{
		allowReconnect: user.AllowReconnect, noEcho: user.NoEcho, noCallbacksAfterClose: user.NoCallbacksAfterClientClose,
		maxReconnect: user.MaxReconnect, inboxPrefix: user.InboxPrefix, reconnectErr: user.ReconnectErrCB,
	}
	opts.Network, opts.Backoff, opts.Discovered = network(user), optionBackoff(cfg, user), b.discovered
	eng, err := engine.Start(ctx, cfg, opts)
	if err != nil {
		return nil, fmt.Errorf("natscout: %w", err)
	}
	client := b.client(cfg, user)
	if check != nil {
		client.Login = check.logIn(client.Connect)
	}
	b.engine, b.session = eng, eng.Session(client)
	return b, nil
}

// natsConn returns nats.go's connection, or nil if the bridge has not been given it.
func (b *bridge) natsConn() *nats.Conn {
	b.opened.Wait()
	return b.nc.Load()
}

// client describes nats.go to the engine.
func (b *bridge) client(cfg Config, o nats.Options) engine.Client {
	noReconnect := !o.AllowReconnect || o.MaxReconnect == 0
	client := engine.Client{
		Connect: proto.Client{Name: o.Name, Verbose: o.Verbose, Pedantic: o.Pedantic, NoEcho: o.NoEcho, Mark: clientmark.Moves},
		// A program that forbids reconnects does not expect its handlers to hear of one.
		NoMove:  noReconnect && !cfg.Seamless,
		OnMoved: b.moved,
		Stream:  b.streamOptions,
	}
	client.Connect.Spread = clientmark.SpreadOf(cfg.Selector, cfg.Rebalance)
	if client.NoMove || cfg.NoAutoMove {
		client.Connect.Mark = clientmark.Stays
	}
	if !noReconnect {
		client.SendAway = b.sendAway
	}
	return client
}

func (b *bridge) streamOptions(*dial.Link) switchover.Options {
	return switchover.Options{
		NoEcho: b.user.noEcho, Inbox: cmp.Or(b.user.inboxPrefix, "_INBOX"), ToClient: b.notices.toClient,
		TooLarge: func(subject string, size int) bool {
			b.notices.add(reportTooLarge(subject, size))
			return true
		},
		Fatal: func(e proto.ServerError) bool {
			// nats.go closes for good on an error that it does not know. That is left
			// to happen only where the client's own subscriptions would provoke the
			// same error from every server.
			return b.user.allowReconnect && e.Unwrap() == nil && !e.HasPrefix("invalid") && !e.HasPrefix("maximum control line")
		},
	}
}

// moved tells nats.go and the user's handlers of a planned move.
func (b *bridge) moved(move failover.Moved) {
	nc, stream := b.natsConn(), b.session.Stream()
	if nc == nil || stream == nil {
		return
	}
	_ = nc.SetServerPool(pool(stream)) // It fails only once closed.
	if !move.Seamless {
		b.notices.add(reportMove)
		stream.Announce()
	}
}

// sendAway makes nats.go reconnect, once the server has what the client has written and
// the client has what the server has sent. ForceReconnect would fail the open requests.
func (b *bridge) sendAway(d *engine.Departure) {
	nc, stream := b.natsConn(), b.session.Stream()
	if stream == nil {
		return
	}
	b.session.Finish(d)
	if nc != nil {
		_ = nc.FlushTimeout(reconnectWait) // A server that does not answer is left all the same.
	}
	stream.Abort(failover.ErrMoved)
}

// open starts nats.go with the user's options, on the outcome of the first search.
func (b *bridge) open(o nats.Options, first outcome) (*nats.Conn, error) {
	defer b.opened.Done()
	o.Url, o.Servers = "", []string{nats.DefaultURL} // never dialled
	o.SkipHostLookup, o.IgnoreAuthErrorAbort, o.IgnoreDiscoveredServers = true, true, true
	clearTransport(&o)
	b.takeOver(&o)

	b.dialErr = first.err
	if first.err == nil {
		o.Servers, b.conn = pool(first.stream), b.newPlayback(first.stream)
	} else if strings.Contains(first.err.Error(), "connection refused") {
		b.dialErr = unrefused{first.err}
	}
	if first.err != nil {
		go b.watchForClose()
	}

	nc, err := o.Connect()
	b.nc.Store(nc)
	return nc, err
}

// takeOver sets the options by which nats.go reconnects through the bridge.
func (b *bridge) takeOver(o *nats.Options) {
	clearLogin(o)
	o.InProcessServer, o.CustomDialer, o.CustomReconnectDelayCB, o.MaxReconnect = nil, b, b.prepare, -1
	o.LameDuckModeHandler = b.notices.deliver
	if report := b.user.reconnectErr; report != nil {
		o.ReconnectErrCB = func(nc *nats.Conn, err error) {
			if err := failedAttempt(err); err != nil {
				report(nc, err)
			}
		}
	}
}

// watchForClose ends the engine if nats.go is closed before it is connected again.
// While it is connected it closes its stream, so no goroutine has to wait for that.
func (b *bridge) watchForClose() {
	nc := b.natsConn()
	if nc == nil {
		return
	}
	changed := nc.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer nc.RemoveStatusListener(changed)
	if !nc.IsClosed() && !nc.IsConnected() {
		<-changed
	}
	if nc.IsClosed() {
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

// prepare is the reconnect delay callback. It returns for a failed attempt too, so
// that nats.go reports it in order with its other callbacks.
func (b *bridge) prepare(int) time.Duration {
	nc := b.natsConn()
	if b.gaveUp {
		// The loss has been reported; Close would report the failedConn's too.
		nc.SetDisconnectErrHandler(nil)
		nc.SetDisconnectHandler(nil)
		nc.Close()
		return 0
	}
	if b.user.maxReconnect == 0 {
		b.giveUp(nats.ErrNoServers)
		return 0
	}
	if b.search == nil {
		b.search = b.startSearch()
	}

	select {
	case f := <-b.search.failures:
		b.report(f)
	case o := <-b.search.outcome:
		if len(b.search.failures) > 0 { // they came first
			b.search.outcome <- o
			b.report(<-b.search.failures)
			return 0
		}
		b.search = nil
		if o.err != nil {
			b.giveUp(o.err)
			return 0
		}
		_ = nc.SetServerPool(pool(o.stream)) // It fails only once closed.
		b.conn = b.newPlayback(o.stream)
	}
	return 0
}

// startSearch runs a search, which ends at the latest when the engine closes.
func (b *bridge) startSearch() *search {
	s := &search{outcome: make(chan outcome, 1), failures: make(chan failure, maxRefusals)}
	if b.user.reconnectErr != nil {
		s.failures = make(chan failure, maxFailures)
	}
	reported := refusals{}
	limits := engine.Limits{Rounds: max(0, b.user.maxReconnect), Final: true, Failed: func(err *failover.AttemptError) {
		if len(s.failures) == cap(s.failures) {
			return
		}
		if f := (failure{err, reported.isNew(err)}); f.newRefusal || b.user.reconnectErr != nil {
			s.failures <- f
		}
	}}
	// The number was chosen with a pause before each try, and the first round has none.
	if limits.Rounds > 0 && b.info != nil {
		limits.Rounds++
	}
	go func() {
		stream, err := b.session.Connect(context.Background(), limits)
		s.outcome <- outcome{stream, err}
	}()
	return s
}

// report makes nats.go's next dial fail as an attempt has. The first refusal of each kind
// reaches the error handler, and the latest stays the LastError.
func (b *bridge) report(f failure) {
	switch s := b.search; {
	case f.newRefusal:
		s.refusal, b.conn = f.err, &failedConn{greeting: b.greeting(), err: f.err}
	case s.refusal != nil:
		b.conn = &failedConn{err: afterRefusal{s.refusal, f.err}}
	default:
		b.dialErr = f.err
	}
}

// giveUp closes the connection with cause as its LastError.
func (b *bridge) giveUp(cause error) {
	if b.user.noCallbacksAfterClose {
		// Our Close would pass for the user's and silence the handlers. An
		// empty pool makes nats.go close by itself, with a bare ErrNoServers.
		_ = b.natsConn().SetServerPool(nil)
		return
	}
	b.conn, b.gaveUp = &failedConn{err: cause}, true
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
	nc := b.natsConn()
	if nc == nil || nc.IsClosed() {
		return
	}
	if handle := nc.DiscoveredServersHandler(); handle != nil {
		handle(nc)
	}
}
