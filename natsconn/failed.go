package natsconn

import (
	"cmp"
	"errors"
	"net"
	"os"
	"time"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
)

// failedConn is how an error gets into nats.go, which keeps none from a dial. One that it
// reads in place of an INFO becomes its LastError. One that it reads after a greeting, in
// answer to its login, goes to the error handler as well.
type failedConn struct {
	greeting []byte
	err      error
}

func (c *failedConn) Read(p []byte) (int, error) {
	if len(c.greeting) == 0 {
		return 0, c.err
	}
	n := copy(p, c.greeting)
	c.greeting = c.greeting[n:]
	return n, nil
}

func (*failedConn) Write(p []byte) (int, error)      { return len(p), nil }
func (*failedConn) Close() error                     { return nil }
func (*failedConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*failedConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*failedConn) SetDeadline(time.Time) error      { return nil }
func (*failedConn) SetReadDeadline(time.Time) error  { return nil }
func (*failedConn) SetWriteDeadline(time.Time) error { return nil }

// refusalKind tells an attempt that failed over its credentials or certificates, which
// somebody has to mend, from one that found no server. It returns "" for the latter, and
// otherwise the same text for each failure of the same kind.
func refusalKind(err *failover.AttemptError) string {
	if said, ok := errors.AsType[proto.ServerError](err); ok && err.Stage == failover.StageLogin {
		return said.Error()
	}
	if errors.Is(err, failover.ErrAbandoned) || errors.Is(err, os.ErrDeadlineExceeded) {
		return ""
	}
	switch err.Stage {
	case failover.StageSettings, failover.StageTLS, failover.StageUpgrade, failover.StageLogin:
		if !dial.IsHangUp(err) && !errors.Is(err, failover.ErrNotAllowed) {
			return string(err.Stage)
		}
	default:
	}
	return ""
}

// refusals holds the kinds of refusal that have been reported in one outage.
type refusals map[string]bool

// maxRefusals bounds them, since a server's text is a kind of its own.
const maxRefusals = 8

// isNew reports whether err is a refusal of a kind that has yet to be reported, and
// counts it as reported.
func (r refusals) isNew(err *failover.AttemptError) bool {
	kind := refusalKind(err)
	if kind == "" || r[kind] || len(r) >= maxRefusals {
		return false
	}
	r[kind] = true
	return true
}

// afterRefusal is a failed attempt that must not take the place of an earlier refusal
// as nats.go's LastError.
type afterRefusal struct {
	refusal, attempt error
}

func (e afterRefusal) Error() string { return e.refusal.Error() }
func (e afterRefusal) Unwrap() error { return e.refusal }

// failedAttempt returns what nats.go's ReconnectErrHandler is to hear of err, or nil.
func failedAttempt(err error) error {
	if errors.Is(err, errNothingReady) {
		return nil
	}
	later, _ := errors.AsType[afterRefusal](err)
	return cmp.Or(later.attempt, err)
}
