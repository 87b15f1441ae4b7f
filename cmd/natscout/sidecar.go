package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/switchover"
)

const (
	// sidecarCheckEvery can be short: a check of a held connection does no I/O.
	sidecarCheckEvery = 100 * time.Millisecond
	// sidecarRedial is the least time between two attempts to connect.
	sidecarRedial = time.Second
)

var errLoginRefused = errors.New("the server refuses the login")

// sidecar follows the health of one server through a connection that it holds.
// A fresh connection for each check would not do: a server in lame duck mode
// closes its listener, and tells only the clients that it has.
type sidecar struct {
	target   dial.Target
	monitor  string        // host:port that is open for as long as the server runs, or ""
	patience time.Duration // for each stage of a handshake, and for a silent server
	warn     func(string)
	giveUp   func(error)

	lameDuck atomic.Bool // the server that last took the login has said so
	reader   sync.WaitGroup

	mu      sync.Mutex
	stream  *switchover.Conn // the latest; nil until a login has worked
	dialed  time.Time
	verdict error // of the last attempt, which stands until the next
	warned  bool
}

// check is a [discovery.Registration] check.
func (s *sidecar) check(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err // close may have run
	}
	if s.stream == nil || s.stream.Context().Err() != nil {
		if time.Since(s.dialed) >= sidecarRedial {
			s.verdict, s.dialed = s.connect(ctx), time.Now()
		}
		if s.verdict != nil {
			return s.verdict
		}
	}
	if s.lameDuck.Load() {
		return discovery.ErrDraining
	}
	return nil
}

// connect tries to replace the connection, and returns the server's health.
func (s *sidecar) connect(ctx context.Context) error {
	dialer := dial.Dialer{Timeout: s.patience, Stagger: 250 * time.Millisecond}
	l, err := dialer.Dial(ctx, s.target)
	if err != nil {
		if s.lameDuck.Load() && s.stillRuns(ctx) {
			return discovery.ErrDraining
		}
		s.lameDuck.Store(false)
		return err
	}
	s.lameDuck.Store(false)
	if err := l.Login(ctx, proto.Client{Name: "natscout register"}); err != nil {
		return s.loginFailed(err)
	}
	s.hold(l)
	return nil
}

// loginFailed ends the command if its credentials have never worked. Once they
// have, their expiry is no reason to take a server from its clients.
func (s *sidecar) loginFailed(err error) error {
	_, refused := errors.AsType[proto.ServerError](err)
	switch {
	case s.stream == nil && errors.Is(err, nats.ErrAuthorization):
		s.giveUp(fmt.Errorf("%w; check --user, --token, --creds or --nkey\n%w", errLoginRefused, err))
	case s.stream != nil && refused:
		if !s.warned {
			s.warn(fmt.Sprintf("the server stays listed, but lame duck mode will go unseen: %v", err))
		}
		s.warned = true
		return nil
	}
	return err
}

// stillRuns tells a server in lame duck mode that has closed this connection,
// but not yet all others, from one that has gone.
func (s *sidecar) stillRuns(ctx context.Context) bool {
	if s.monitor == "" {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.monitor)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

// hold keeps l open until the server closes it or falls silent.
func (s *sidecar) hold(l *dial.Link) {
	onInfo := func() {
		if info, authenticated := l.Info(); authenticated && info.LameDuckMode {
			s.lameDuck.Store(true)
		}
	}
	onInfo()
	s.stream, s.warned = switchover.New(l, switchover.Options{DeadAfter: s.patience, OnInfo: onInfo}, nil), false
	s.reader.Go(s.stream.Idle)
}

// close ends the connection. The context of every check must have ended.
func (s *sidecar) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream != nil {
		_ = s.stream.Close()
	}
	s.reader.Wait()
}
