package dial

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/proto"
)

const (
	maxAddresses = 32 // of one host name, tried in one attempt
	addressRace  = 8  // of those, in flight at once
)

// Dialer holds what all attempts of one connection have in common.
type Dialer struct {
	// Timeout bounds each stage.
	Timeout time.Duration
	// Stagger is the head start of one address of a name over the next.
	Stagger time.Duration
	// Leaf says that the links are a leaf node's, not a client's.
	Leaf bool
	// Compression, if set, applies to a leaf node's links.
	Compression Compression
	Network
}

// Network says how sockets are made. The zero value uses the system's.
type Network struct {
	Net net.Dialer
	// Custom replaces Net for dialling. It need not heed its context.
	Custom func(ctx context.Context, hostPort string) (net.Conn, error)
	// NoLookup leaves host names for the dial to resolve.
	NoLookup bool
	// NoTLS says that Custom's connections are secured already.
	NoTLS bool
}

// Dial connects to t and reads its greeting, with TLS if either side asks for
// it. A host name is resolved anew, and its addresses race, unless there
// is a proxy to leave that to.
func (d *Dialer) Dial(ctx context.Context, t Target) (*Link, *failover.AttemptError) {
	r := &route{Target: t, dialer: d}
	var err error
	if r.addr, err = address.Parse(t.Server.URL); err != nil {
		return nil, r.fail(failover.StageSettings, err)
	}
	if r.proxy, err = parseProxy(t.Settings.Proxy); err != nil {
		return nil, r.fail(failover.StageSettings, err)
	}
	if err := r.prepareTLS(ctx); err != nil {
		return nil, r.fail(failover.StageSettings, err)
	}
	if err := r.prepareUpgrade(ctx); err != nil {
		return nil, r.fail(failover.StageSettings, err)
	}
	endpoints, err := r.resolve(ctx)
	if err != nil {
		return nil, r.fail(failover.StageDNS, err)
	}
	if len(endpoints) == 1 {
		return r.open(ctx, endpoints[0])
	}
	return r.race(ctx, endpoints)
}

func (r *route) resolve(ctx context.Context) ([]string, error) {
	if r.proxy != nil || r.dialer.NoLookup && r.Settings.Resolver == nil || r.addr.IsIP() {
		return []string{r.addr.HostPort()}, nil
	}
	ctx, cancel := r.dialer.stageContext(ctx)
	defer cancel()
	hosts, err := cmp.Or(r.Settings.Resolver, r.dialer.Net.Resolver).LookupHost(ctx, r.addr.Host)
	switch last := r.Server.LastAddrs; {
	case err != nil && len(last) > 0:
		for _, addr := range last {
			hosts = append(hosts, addr.String())
		}
	case err != nil && r.dialer.Custom != nil:
		return []string{r.addr.HostPort()}, nil // it may know names that we do not
	case err != nil:
		return nil, causeOr(ctx, err)
	}
	rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	hosts = hosts[:min(len(hosts), maxAddresses)]
	for i, host := range hosts {
		hosts[i] = net.JoinHostPort(host, r.addr.Port)
	}
	return hosts, nil
}

// race returns the first endpoint to greet. A TCP connection is not enough: the
// kernel of a frozen server still accepts those.
func (r *route) race(ctx context.Context, endpoints []string) (*Link, *failover.AttemptError) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(ErrLostRace)
	type result struct {
		link *Link
		err  *failover.AttemptError
	}
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	stagger := time.NewTimer(r.dialer.Stagger)
	defer stagger.Stop()

	var failure *failover.AttemptError
	for running := 0; ; {
		if len(endpoints) > 0 && running < addressRace && ctx.Err() == nil {
			go func(endpoint string) {
				l, err := r.open(ctx, endpoint)
				select {
				case results <- result{l, err}:
				case <-over:
					if l != nil {
						_ = l.Close()
					}
				}
			}(endpoints[0])
			endpoints, running = endpoints[1:], running+1
			stagger.Reset(r.dialer.Stagger)
		}
		if running == 0 {
			if failure == nil {
				failure = r.fail(failover.StageTCP, context.Cause(ctx))
			}
			return nil, failure
		}
		select {
		case <-stagger.C:
		case res := <-results:
			if res.err == nil {
				return res.link, nil
			}
			running--
			// An address that answered at all has the more telling error.
			if failure == nil || failure.Stage == failover.StageTCP {
				failure = res.err
			}
		}
	}
}

// open dials one endpoint and reads its greeting.
func (r *route) open(ctx context.Context, endpoint string) (*Link, *failover.AttemptError) {
	hop, stage := endpoint, failover.StageTCP
	if r.proxy != nil {
		hop, stage = r.proxy.hostPort, failover.StageProxy
	}
	socket, err := r.dialer.socket(ctx, hop)
	if err != nil {
		return nil, r.fail(stage, err)
	}
	l := &Link{route: r, endpoint: endpoint, socket: socket, conn: socket, frames: new(proto.Reader)}
	if r.proxy != nil {
		if err := l.step(ctx, failover.StageProxy, l.tunnel); err != nil {
			return nil, err
		}
	}
	if err := l.greet(ctx); err != nil {
		return nil, err
	}
	return l, nil
}

func (d *Dialer) socket(ctx context.Context, endpoint string) (net.Conn, error) {
	ctx, cancel := d.stageContext(ctx)
	defer cancel()
	if d.Custom != nil {
		return guard.Call(ctx, func() (net.Conn, error) {
			conn, err := d.Custom(ctx, endpoint)
			if conn == nil && err == nil {
				err = errors.New("the custom dialer returned neither a connection nor an error")
			}
			return conn, err
		}, func(late net.Conn) { _ = late.Close() })
	}
	conn, err := d.Net.DialContext(ctx, "tcp", endpoint)
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	return conn, nil
}

// causeOr returns why ctx ended, if it has, and otherwise err.
func causeOr(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done() // a socket's own timer can be a moment ahead of the context's
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
