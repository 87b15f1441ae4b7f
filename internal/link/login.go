package link

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/wire"
)

// Login sends the client's CONNECT with the link's credentials and waits for
// the server to accept it. A link that fails to log in is closed.
func (l *Link) Login(ctx context.Context, client wire.Client) *failover.AttemptError {
	return l.step(ctx, failover.StageLogin, func(ctx context.Context) error {
		nonce := l.info.Nonce
		creds, err := guard.Call(ctx, func() (wire.Credentials, error) { return credentials(ctx, l.Target, nonce) }, nil)
		if err != nil {
			return err
		}
		l.secrets = []string{creds.Password, creds.Token, creds.JWT, creds.Signature}
		connect, err := client.Connect(l.info, l.tlsRequired, creds)
		if err != nil {
			return err
		}

		// The first PONG accepts the login. A server follows it with an
		// authenticated INFO, so the second PING shows that this has come.
		start := time.Now()
		_, sendErr := l.conn.Write(append(connect, wire.PingLine+wire.PingLine...))
		if err := l.awaitPongs(2); err != nil {
			return err // even after sendErr: a server says why before it hangs up
		}
		l.rtt = time.Since(start)
		return sendErr
	})
}

func (l *Link) awaitPongs(n int) error {
	for n > 0 {
		op, arg, err := l.readLine()
		if err != nil {
			return err
		}
		switch op {
		case wire.Pong:
			n--
		case wire.Ping:
			_, err = io.WriteString(l.conn, wire.PongLine)
		case wire.InfoOp:
			err = l.updateInfo(arg)
		case wire.Err:
			err = wire.ParseError(arg, l.secrets...)
		case wire.OK:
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

func (l *Link) updateInfo(arg []byte) error {
	info, err := wire.ParseInfo(arg)
	if err != nil {
		return err
	}
	if len(info.ConnectURLs) == 0 && l.authenticated {
		info.ConnectURLs = l.info.ConnectURLs
	}
	l.info, l.authenticated = info, true
	return nil
}
