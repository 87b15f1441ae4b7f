package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
)

// ask looks the list up over TCP, since some DNS servers, Consul among them,
// drop records from a UDP answer and do not flag it. Failing that it asks in
// the resolver's own way, which may be UDP or the operating system's service.
func (b *backend) ask(ctx context.Context) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	// A firewall that swallows TCP must leave time for UDP.
	tcpCtx, cancelTCP := context.WithTimeout(ctx, b.timeout/2)
	defer cancelTCP()

	found, tcpErr := b.source.lookup(tcpCtx, b, b.newResolver("tcp"))
	if tcpErr == nil {
		return found, nil
	}
	found, err := b.source.lookup(ctx, b, b.newResolver(""))
	if err == nil && !notFound(tcpErr) {
		found.warnings = append(found.warnings,
			fmt.Errorf("DNS failed over TCP, so the list for %s may be cut short", b.source))
	}
	if e, ok := errors.AsType[*net.DNSError](err); ok && b.base().Dial != nil {
		// Go names the system's DNS server, wherever Dial really went.
		unnamed := *e
		unnamed.Server = ""
		err = &unnamed
	}
	return found, err
}

func (b *backend) base() *net.Resolver { return cmp.Or(b.resolver, net.DefaultResolver) }

// newResolver returns the caller's resolver, held to one network if one is given.
func (b *backend) newResolver(only string) *net.Resolver {
	dial := b.base().Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return &net.Resolver{
		PreferGo: only != "" || b.base().PreferGo,
		// Otherwise a failed query for A records passes for a name without any.
		StrictErrors: true,
		Dial: func(ctx context.Context, network, server string) (net.Conn, error) {
			conn, err := dial(ctx, cmp.Or(only, network), server)
			if err != nil {
				return nil, err
			}
			// Once it has dialled, Go's resolver heeds only the deadline.
			context.AfterFunc(ctx, func() {
				if errors.Is(ctx.Err(), context.Canceled) {
					conn.Close()
				}
			})
			return conn, nil
		},
	}
}

func notFound(err error) bool {
	e, ok := errors.AsType[*net.DNSError](err)
	return ok && e.IsNotFound
}
