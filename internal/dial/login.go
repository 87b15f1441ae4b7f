package dial

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/proto"
)

// Hello writes the CONNECT for one server.
type Hello interface {
	Connect(info proto.Info, tlsRequired bool, creds proto.Credentials) ([]byte, error)
}

// Login sends a CONNECT with the link's credentials and waits for the server to
// accept it. A link that fails to log in is closed.
func (l *Link) Login(ctx context.Context, hello Hello) *failover.AttemptError {
	return l.step(ctx, failover.StageLogin, func(ctx context.Context) error {
		creds, err := l.gather(ctx)
		if err != nil {
			return err
		}
		l.loginExpiry = jwtExpiry(creds.JWT)
		return l.logIn(hello, creds)
	})
}

// gather returns the link's credentials. Only a callback or a file can block,
// and is worth the goroutine that guards against it.
func (l *Link) gather(ctx context.Context) (proto.Credentials, error) {
	nonce := l.info.Nonce
	if login := l.Settings.Login; login == nil || login.Get == nil && login.Sign == nil && login.CredsFile == "" {
		return credentials(ctx, l.Target, nonce)
	}
	return guard.Call(ctx, func() (proto.Credentials, error) { return credentials(ctx, l.Target, nonce) }, nil)
}

// LoginAs is [Link.Login] with somebody else's credentials. It fails on a link
// whose client certificate, Cookie or Authorization header would vouch for them.
func (l *Link) LoginAs(ctx context.Context, hello Hello, creds proto.Credentials) *failover.AttemptError {
	return l.step(ctx, failover.StageLogin, func(context.Context) error {
		vouches := l.tlsConn != nil && l.tls != nil && (len(l.tls.Certificates) > 0 || l.tls.GetClientCertificate != nil)
		for name := range l.request.Header {
			vouches = vouches || strings.EqualFold(name, "Cookie") || strings.EqualFold(name, "Authorization")
		}
		if vouches {
			return fmt.Errorf("%w: a client certificate or login header is lent only against the relay's token", nats.ErrAuthorization)
		}
		return l.logIn(hello, creds)
	})
}

// Refuse closes a link that is not going to log in.
func (l *Link) Refuse(cause error) *failover.AttemptError {
	_ = l.Close()
	return l.fail(failover.StageLogin, cause)
}

func (l *Link) logIn(hello Hello, creds proto.Credentials) error {
	l.info.Accepted = false // a greeting cannot accept what has not been sent
	l.secrets = []string{creds.Password, creds.Token, creds.JWT, creds.Signature}
	if l.dialer.Leaf && creds.Password == "" {
		// A lone name in a hub's URL may be a user or a token, so nats-server sends it as both.
		creds.User, creds.Token = cmp.Or(creds.User, creds.Token), cmp.Or(creds.Token, creds.User)
	}
	if err := l.startCompression(); err != nil {
		return err
	}
	connect, err := hello.Connect(l.info, l.tlsRequired, creds)
	if err != nil {
		return err
	}
	// A hub accepts a leaf with an INFO. A server accepts a client with a PONG
	// and follows that with an authenticated INFO, which has come once a second
	// PING is answered.
	pings := 2
	if l.dialer.Leaf {
		pings = 0
	}
	start := time.Now()
	_, sendErr := l.conn.Write(append(connect, strings.Repeat(proto.PingLine, pings)...))
	if err := l.awaitAcceptance(pings); err != nil {
		return err // even after sendErr: a server says why before it hangs up
	}
	l.rtt = time.Since(start)
	l.unread, l.frames = bytes.Clone(l.frames.Buffered()), nil
	return sendErr
}

func (l *Link) awaitAcceptance(pongs int) error {
	for pongs > 0 || l.dialer.Leaf && !l.info.Accepted {
		op, arg, err := l.readLine()
		if err != nil {
			return err
		}
		switch op {
		case proto.Pong:
			pongs--
		case proto.Ping:
			_, err = io.WriteString(l.conn, proto.PongLine)
		case proto.InfoOp:
			err = l.UpdateInfo(arg)
		case proto.Err:
			err = l.ParseError(arg)
		case proto.OK:
		default:
			// Not quoted: a peer that echoes would put our login in the error.
			err = errors.New("the peer did not answer the login as a NATS server does")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// UpdateInfo takes the argument of an INFO that follows the greeting. A server
// does not repeat its peers or its lame duck mode in each, so those are kept.
func (l *Link) UpdateInfo(arg []byte) error {
	info, err := l.parseInfo(arg)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.authenticated {
		info.Inherit(l.info)
	}
	l.info, l.authenticated = info, true
	return nil
}
