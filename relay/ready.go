package relay

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/proto"
)

// readyCacheTime is how long an answer of [Relay.Ready] stands.
const readyCacheTime = 2 * time.Second

// readiness is the latest answer to whether a server accepts the relay.
type readiness struct {
	mu  sync.Mutex // held while the servers are tried
	at  time.Time
	err error
}

// Ready returns nil if a server has accepted the relay in the last two seconds, and
// tries the servers if it has no such recent answer. Otherwise its error is a
// [*failover.ConnectError] that names each server and cause, or ctx's.
//
// A relay that lends a login to clients logs in with it. For any other it is enough
// that a server greets it: a leaf node must not have a second link.
func (r *Relay) Ready(ctx context.Context) error {
	// The try goes on if ctx ends, so that a caller with a short timeout gets the answer next time.
	_, err := guard.Call(ctx, func() (struct{}, error) { return struct{}{}, r.tryServers() }, nil)
	return err
}

func (r *Relay) tryServers() error {
	r.ready.mu.Lock()
	defer r.ready.mu.Unlock()
	if r.accepting.Err() != nil {
		return net.ErrClosed
	}
	if time.Since(r.ready.at) < readyCacheTime {
		return r.ready.err
	}
	cfg := r.cfg.Load()
	lends := !cfg.Leaf && cfg.Token != "" && (!cfg.PassLogin || engine.HasLogin(cfg.Upstream))
	ctx, cancel := context.WithTimeout(r.accepting, cfg.HandshakeTimeout)
	defer cancel()
	r.ready.err = r.engine.Try(ctx, engine.Client{Login: func(ctx context.Context, l *dial.Link) *failover.AttemptError {
		if !lends {
			return nil
		}
		return l.Login(ctx, proto.Client{Name: "natscout relay"})
	}})
	r.ready.at = time.Now()
	return r.ready.err
}
