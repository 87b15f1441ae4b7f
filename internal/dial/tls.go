package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/proto"
)

// RequiresTLS reports whether s asks for TLS, whatever the URL says.
func RequiresTLS(s discovery.Settings) bool { return s.TLS != nil || s.GetTLS != nil || s.TLSFirst }

// prepareTLS settles this attempt's TLS configuration. There is one even when
// the settings ask for none, since the server may.
func (r *route) prepareTLS(ctx context.Context) error {
	s := r.Settings
	r.tlsRequired = r.addr.Secure() || RequiresTLS(s)
	cfg := s.TLS
	if s.GetTLS != nil {
		ctx, cancel := r.dialer.stageContext(ctx)
		defer cancel()
		var err error
		cfg, err = guard.Call(ctx, func() (*tls.Config, error) { return s.GetTLS(ctx, r.Server.Clone()) }, nil)
		if err != nil {
			return fmt.Errorf("loading the TLS configuration: %w", err)
		}
	}
	if r.tls = cfg.Clone(); r.tls == nil {
		r.tls = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	r.tls.ServerName = cmp.Or(r.tls.ServerName, s.TLSName, r.addr.Host)
	return nil
}

// upgradeToTLS starts TLS after an INFO in the clear.
func (l *Link) upgradeToTLS(ctx context.Context) error {
	if !l.info.TLSRequired && !l.info.TLSAvailable {
		return nats.ErrSecureConnWanted
	}
	// Whatever else came in the clear must not pass for part of the session.
	if op, arg := proto.Parse(l.frames.Buffered()); op == proto.Err {
		return proto.ParseError(arg)
	} else if len(l.frames.Buffered()) > 0 {
		return errors.New("the peer sent more than an INFO ahead of TLS")
	}
	return l.startTLS(ctx)
}

func (l *Link) startTLS(ctx context.Context) error {
	l.tlsConn = tls.Client(&readAhead{Conn: l.conn}, l.tls)
	l.conn = l.tlsConn
	// The handshake runs the user's callbacks, which closing the socket does
	// not interrupt.
	_, err := guard.Call(ctx, func() (struct{}, error) { return struct{}{}, l.tlsConn.Handshake() }, nil)
	return tlsError(err)
}

func tlsError(err error) error {
	if err == nil || errors.Is(err, nats.ErrTLS) {
		return err
	}
	return fmt.Errorf("%w: %w", nats.ErrTLS, err)
}

// isTLSAlert reports whether err is a TLS alert from the peer.
func isTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}
