package dial

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/text"
)

// greet takes a fresh socket through TLS, the upgrade and INFO, as far as and in
// the order that they apply.
func (l *Link) greet(ctx context.Context) *failover.AttemptError {
	useTLS, overHTTP := !l.dialer.NoTLS, l.addr.WebSocket()
	if useTLS && (l.Settings.TLSFirst || overHTTP && l.tlsRequired) {
		if err := l.step(ctx, failover.StageTLS, l.startTLS); err != nil {
			return err
		}
	}
	if overHTTP {
		if err := l.step(ctx, failover.StageUpgrade, l.startWebSocket); err != nil {
			return err
		}
	}
	if err := l.step(ctx, failover.StageInfo, l.readGreeting); err != nil {
		return err
	}
	// Inside a WebSocket, what INFO says of TLS is about another hop or port.
	if useTLS && !overHTTP && l.tlsConn == nil && (l.tlsRequired || l.info.TLSRequired) {
		return l.step(ctx, failover.StageTLS, l.upgradeToTLS)
	}
	l.authenticated = true
	return nil
}

func (l *Link) readGreeting(context.Context) error {
	// Judge the peer by its first bytes: it may never send a line end.
	for len(l.frames.Buffered()) < len("INFO") {
		if err := l.fill(); err != nil {
			return err
		}
	}
	if op, _ := proto.Parse(l.frames.Buffered()); op != proto.InfoOp && op != proto.Err {
		first, _, _ := bytes.Cut(l.frames.Buffered(), []byte("\r\n"))
		return fmt.Errorf(`%w: the peer sent "%s"`, nats.ErrNoInfoReceived, text.Excerpt(string(first)))
	}
	op, arg, err := l.readLine()
	switch {
	case err != nil:
		return err
	case op == proto.Err:
		return proto.ParseError(arg)
	}
	l.info, err = l.parseInfo(arg)
	return err
}

// readLine reads one line of the handshake.
func (l *Link) readLine() (proto.Op, []byte, error) {
	for !l.frames.Next(0) {
		if err := l.frames.Err(); err != nil {
			return 0, nil, err
		}
		if err := l.fill(); err != nil {
			return 0, nil, err
		}
	}
	return l.frames.Op, l.frames.Args, nil
}

func (l *Link) fill() error {
	before := len(l.frames.Buffered())
	_, err := l.frames.Fill(l.conn, nil)
	switch {
	case len(l.frames.Buffered()) > before:
		return nil
	case errors.Is(err, io.EOF):
		return fmt.Errorf("the peer hung up: %w", err)
	}
	return err
}
