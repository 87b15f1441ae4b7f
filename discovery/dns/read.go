package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
)

// read looks the list up over TCP, since some DNS servers, Consul among them,
// drop records from a UDP answer and do not flag it. If that fails, it lets the
// resolver choose, which may mean UDP or the operating system's service.
func (b *backend) read(ctx context.Context) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	// A firewall that drops TCP packets must leave time for UDP.
	tcpCtx, cancelTCP := context.WithTimeout(ctx, b.timeout/2)
	defer cancelTCP()

	found, tcpErr := b.query.lookup(tcpCtx, b, b.newResolver("tcp"))
	if tcpErr == nil {
		return found, nil
	}
	found, err := b.query.lookup(ctx, b, b.newResolver(""))
	if err == nil && !notFound(tcpErr) {
		found.warnings = append(found.warnings,
			fmt.Errorf("DNS failed over TCP, so the list for %s may be cut short", b.query))
	}
	if e, ok := errors.AsType[*net.DNSError](err); ok && b.baseResolver().Dial != nil {
		// Go's error names the system's DNS server, even if Dial went to another.
		unnamed := *e
		unnamed.Server = ""
		err = &unnamed
	}
	return found, err
}

// lookupName calls lookup for name, and copes with a DNS server that fails the
// queries for the domains of the system's search list. Consul does so for those
// of a Kubernetes pod, and a strict resolver then never asks for the name itself.
func lookupName[T any](name string, lookup func(name string) ([]T, error)) ([]T, error) {
	if strings.HasSuffix(strings.ToLower(name), ".consul") {
		name += "." // A name in Consul's default domain is complete.
	}
	records, err := lookup(name)
	if len(records) > 0 || notFound(err) || strings.HasSuffix(name, ".") {
		return records, err
	}
	// Only records are believed here. If the name needs the search list, "not
	// found" would turn a failure of DNS into an empty list.
	absolute, absoluteErr := lookup(name + ".")
	if len(absolute) > 0 {
		return absolute, absoluteErr
	}
	return nil, err
}

func (b *backend) baseResolver() *net.Resolver { return cmp.Or(b.resolver, net.DefaultResolver) }

// newResolver returns a strict copy of the caller's resolver. If onlyNetwork is
// not empty, the copy sends every query over that network.
func (b *backend) newResolver(onlyNetwork string) *net.Resolver {
	dial := b.baseResolver().Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return &net.Resolver{
		PreferGo: onlyNetwork != "" || b.baseResolver().PreferGo,
		// Otherwise a failed query for A records looks like a name that has none.
		StrictErrors: true,
		Dial: func(ctx context.Context, network, server string) (net.Conn, error) {
			conn, err := dial(ctx, cmp.Or(onlyNetwork, network), server)
			if err != nil {
				return nil, err
			}
			// Once it has dialled, Go's resolver obeys the deadline but not a cancellation.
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
