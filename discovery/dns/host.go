package dns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
)

// Host returns a backend that lists one server for each A and AAAA record of
// a name, in the order of the addresses. Without a port, hostPort has the
// scheme's default. For a Kubernetes Service, use package kubernetes: DNS does
// not say which pods are about to stop, and may list those that are not ready.
//
// The servers are dialled by address, and have the name as their
// [discovery.Settings.TLSName].
func Host(hostPort string, opts ...Option) discovery.Backend {
	return newBackend(hostQuery(hostPort), opts)
}

// hostQuery is a name and a port whose A and AAAA records list the servers.
type hostQuery string

func (h hostQuery) String() string { return printable(string(h)) }

func (h hostQuery) check() error {
	if strings.ContainsAny(string(h), "/@") {
		return fmt.Errorf(`dns.Host needs a name and a port, not "%s": use dns.Scheme, dns.Path and dns.Profile for the rest`, h)
	}
	_, err := address.Parse(string(h))
	return err
}

func (h hostQuery) lookup(ctx context.Context, b *backend, r *net.Resolver) (answer, error) {
	addr, err := address.Parse(b.scheme + "://" + strings.TrimSpace(string(h)))
	if err != nil {
		return answer{}, err
	}
	ips, err := lookupName(addr.Host, func(name string) ([]netip.Addr, error) { return lookupIPs(ctx, r, name) })
	if err != nil {
		return answer{}, err
	}
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	slices.SortFunc(ips, netip.Addr.Compare)

	var found answer
	for _, ip := range slices.Compact(ips) {
		server, err := b.server(net.JoinHostPort(ip.String(), addr.Port))
		if err != nil {
			return answer{}, err
		}
		server.Settings.TLSName = addr.WithoutFinalDot().Host
		found.servers = append(found.servers, server)
	}
	return found, nil
}

// lookupIPs confirms "not found" with each family alone. Asked for both, Go
// reports the error that came last, so a missing AAAA record can hide a failed
// query for A records.
func lookupIPs(ctx context.Context, r *net.Resolver, name string) (ips []netip.Addr, err error) {
	for _, family := range []string{"ip", "ip4", "ip6"} {
		ips, err = r.LookupNetIP(ctx, family, name)
		if !notFound(err) {
			break
		}
	}
	return ips, err
}
