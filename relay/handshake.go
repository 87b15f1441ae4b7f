package relay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/switchover"
	"github.com/natscout/natscout/internal/text"
)

// maxConnect is the length of the longest CONNECT line from a local side.
const maxConnect = 64 << 10

const (
	errRefused  = proto.ServerError("Authorization Violation")
	errProtocol = proto.ServerError("Invalid Client Protocol")
)

var errLeft = errors.New("the local side left")

// handshake gets an upstream for a local connection.
//
// The local side speaks only once it has an INFO, so it is shown that of the
// first server to greet. Its CONNECT then serves for every server in the race,
// unless it is bound to that INFO: by a signed nonce, or by being a leaf node's,
// which learns its hub's identity from it and must never have two links.
type handshake struct {
	*conn
	ctx    context.Context
	cancel context.CancelCauseFunc
	// endFirstSearch makes way for the search of a client that turns out to have been sent away.
	endFirstSearch context.CancelFunc

	show        sync.Once
	shown       *dial.Link
	greet       io.Writer // takes the first INFO; nil until the local side is ready for that
	greeted     atomic.Bool
	failedRound bool // all servers have been tried in vain

	gotConnect chan struct{} // closed once hello and unread are set
	hello      hello
	unread     []byte // what the local side sent after its CONNECT

	view        *view
	logTooLarge sync.Once
}

func newHandshake(c *conn) *handshake {
	return &handshake{conn: c, gotConnect: make(chan struct{}), view: newView(c.relay, c.localSide)}
}

// run returns a logged-in upstream. A [proto.ServerError] in its error is for the
// local side to see.
func (h *handshake) run() (*switchover.Conn, error) {
	limit := h.cfg.HandshakeTimeout
	ctx, cancel := context.WithTimeoutCause(h.conn.ctx, limit, fmt.Errorf("no CONNECT, or no server that accepts it, within %s", limit))
	defer cancel()
	h.ctx, h.cancel = context.WithCancelCause(ctx)
	defer h.cancel(nil)
	firstSearch, end := context.WithCancel(h.ctx)
	defer end()
	h.endFirstSearch = end

	greet, err := h.open(h.ctx)
	if err != nil {
		return nil, err
	}
	h.greet = greet

	// Reading from the start also notices a local side that gives up.
	var reading sync.WaitGroup
	reading.Go(func() {
		if err := h.readConnect(); err != nil {
			h.cancel(err)
		}
	})
	h.session.Serve(engine.Client{
		Name: h.name, Login: h.login, Foreign: h.isClientFault, Stream: h.streamOptions,
		MustReconnect: func() bool { return h.hello.bound }, SendAway: func(d *engine.Departure) { h.forceReconnect(h.hello, d) },
	})
	upstream, err := h.search(firstSearch)
	if err != nil {
		_ = h.local.SetDeadline(time.Now())
		reading.Wait()
		return nil, err
	}
	reading.Wait()

	_ = h.local.SetWriteDeadline(time.Now().Add(h.cfg.HandshakeTimeout))
	info, _ := upstream.Link().Info()
	if _, err := h.local.Write(h.view.connectReply(info, h.hello)); err != nil {
		_ = upstream.Close()
		return nil, err
	}
	_ = h.local.SetWriteDeadline(time.Time{})
	return upstream, nil
}

// name tells the local side from the others, in events and logs.
func (h *handshake) name() string {
	name := h.local.RemoteAddr().String()
	if h.hasConnect() && h.hello.name != "" {
		name = text.Excerpt(h.hello.name) + "@" + name
	}
	return name
}

// streamOptions describes the local side, whose CONNECT has come by now.
func (h *handshake) streamOptions(l *dial.Link) switchover.Options {
	info, _ := l.Info()
	h.view.start(info, h.hello)
	if !h.cfg.Leaf {
		return switchover.Options{
			NoEcho: h.hello.noEcho, LastStream: true, ToClient: h.view.toClient, Fatal: h.concernsRelayLogin, TooLarge: h.dropsTooLarge,
		}
	}
	mark := func(subject []byte) []byte { return slices.Concat(subject, []byte(markStart+h.mark)) }
	return switchover.Options{
		// A leaf node waits for seconds after an error, though the next hub may accept it,
		// so errors are hidden from it. A loop is not: every hub of the cluster would report it.
		Fatal:    func(e proto.ServerError) bool { return !e.HasPrefix("loop detected") },
		ToServer: func(f *proto.Frame) []byte { return renameLoopSubject(f.Bytes, mark) },
		ToClient: func(f *proto.Frame) []byte {
			if f.Op == proto.InfoOp {
				return h.view.toClient(f)
			}
			return renameLoopSubject(f.Bytes, leafMarks.unmark)
		},
	}
}

// concernsRelayLogin reports whether an error is about the relay's own login. A
// client would take it to be about the token, and give up for good.
func (h *handshake) concernsRelayLogin(e proto.ServerError) bool {
	return h.hello.usesRelayLogin && !h.cfg.Leaf && e.IsAboutLogin()
}

// search waits for a server to come up, but gives the local side a refusal as
// soon as every server has refused. A client may stop reconnecting after a refusal, so
// that of a single server is not passed on.
func (h *handshake) search(ctx context.Context) (*switchover.Conn, error) {
	for rounds := 1; ; {
		upstream, err := h.session.Connect(ctx, engine.Limits{Rounds: rounds})
		switch {
		case err == nil:
			return upstream, nil
		case h.ctx.Err() != nil:
			return nil, context.Cause(h.ctx)
		case ctx.Err() != nil:
			ctx, rounds = h.ctx, 2 // Only the second round may return to the server that was left.
			continue
		}
		h.failedRound = true
		round, ok := errors.AsType[*failover.ConnectError](err)
		mayBeTemporary := func(a *failover.AttemptError) bool { return refusalIn(a) == "" || h.concernsRelayLogin(refusalIn(a)) }
		if ok && len(round.Attempts) > 0 && h.hasConnect() && !slices.ContainsFunc(round.Attempts, mayBeTemporary) {
			return nil, refusalIn(err)
		}
	}
}

// refusalIn returns what a server has said against a login, if any has.
func refusalIn(err error) proto.ServerError {
	if refusal, ok := errors.AsType[proto.ServerError](err); ok {
		return refusal
	}
	if errors.Is(err, nats.ErrAuthorization) {
		return errRefused
	}
	return ""
}

func (h *handshake) hasConnect() bool {
	select {
	case <-h.gotConnect:
		return true
	default:
		return false
	}
}

func (h *handshake) readConnect() error {
	r := bufio.NewReader(io.LimitReader(h.local, maxConnect))
	line, err := r.ReadBytes('\n')
	switch {
	case len(line) >= maxConnect:
		return proto.ServerError("Maximum Control Line Exceeded")
	case err != nil:
		return fmt.Errorf("%w: %w", errLeft, err)
	}
	h.hello, err = parseHello(line, h.cfg)
	if err != nil {
		return err
	}
	if d := h.relay.departures.take(h.hello); d != nil {
		h.session.Finish(d)
		// Its account is full, and the other servers may not have heard of its close yet. The
		// first search would then log in on the server that it has left. A bound login needs that search's link.
		if !h.hello.bound {
			h.endFirstSearch()
		}
	}
	h.unread, _ = r.Peek(r.Buffered())
	close(h.gotConnect)
	return nil
}

// login is the last step of each racing attempt.
func (h *handshake) login(ctx context.Context, l *dial.Link) *failover.AttemptError {
	if h.session.Stream() != nil && h.hello.bound {
		return nil // This is for a move. A bound login cannot be repeated, so the greeting must do.
	}
	h.show.Do(func() {
		h.shown = l
		info, _ := l.Info()
		// A failure to write shows as a failure to read.
		h.greeted.Store(true)
		_, _ = h.greet.Write(h.view.greeting(info))
	})
	select {
	case <-h.gotConnect:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return l.Refuse(context.Cause(ctx))
	}
	if h.hello.bound && l != h.shown {
		<-ctx.Done() // This ends when the login on the shown link succeeds or fails.
		return l.Refuse(context.Cause(ctx))
	}

	var err *failover.AttemptError
	if h.hello.usesRelayLogin {
		err = l.Login(ctx, h.hello)
	} else {
		err = l.LoginAs(ctx, h.hello, h.hello.own)
	}
	if err != nil && h.hello.bound {
		// The local side has to start over. The cause is a new error, or this
		// attempt would count as abandoned and its server would be shown again.
		if refusal := refusalIn(err); refusal != "" {
			h.cancel(fmt.Errorf("the login was bound to one server: %w", refusal))
		} else {
			h.cancel(errors.New("the login was bound to a server that failed"))
		}
	}
	return err
}

// isClientFault reports whether an attempt failed over the local side's own CONNECT,
// which must not put the server into cooldown for the other clients. A bound login is
// the exception: only a cooldown gets it another server on its next try.
func (h *handshake) isClientFault(err *failover.AttemptError) bool {
	refusal := refusalIn(err)
	if refusal == "" || err.Stage != failover.StageLogin || !h.hasConnect() || h.hello.bound {
		return false
	}
	full := errors.Is(refusal, nats.ErrMaxConnectionsExceeded)
	return refusal.Unwrap() == nil || !h.hello.usesRelayLogin && !full
}
