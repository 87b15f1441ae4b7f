package dns

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
)

// SRV returns a backend that lists the SRV records of name, which is given in
// full, such as "_nats._tcp.example.com". Each record is one server with that
// record's priority and weight, in the order of priority, target and port.
//
// A target keeps its final dot in the server's URL, so the system's search list
// is not applied to it. It is resolved when it is dialled, and is the name that
// TLS verifies unless the server's Settings give another. Its addresses are also
// saved about once a minute, so that a client can fail over while DNS is down.
func SRV(name string, opts ...Option) discovery.Backend { return newBackend(srvQuery(name), opts) }

// srvQuery is a name whose SRV records list the servers.
type srvQuery string

func (s srvQuery) String() string { return "SRV " + printable(string(s)) }

func (s srvQuery) check() error {
	addr, err := address.Parse(string(s))
	if err != nil || addr.IsIP() || !strings.EqualFold(addr.Host, string(s)) {
		return fmt.Errorf(`dns.SRV needs a name such as _nats._tcp.example.com, not "%s"`, printable(string(s)))
	}
	return nil
}

func (s srvQuery) lookup(ctx context.Context, b *backend, r *net.Resolver) (answer, error) {
	var found answer
	records, err := lookupName(string(s), func(name string) ([]*net.SRV, error) {
		_, records, err := r.LookupSRV(ctx, "", "", name)
		return records, err
	})
	switch {
	case err != nil && len(records) == 0:
		return answer{}, err
	case err != nil: // Go has left out the targets that are not host names.
		found.warnings = append(found.warnings, &discovery.RecordError{Place: "part of " + s.String(), Err: err})
	}

	slices.SortFunc(records, func(a, b *net.SRV) int {
		return cmp.Or(
			cmp.Compare(a.Priority, b.Priority),
			cmp.Compare(strings.ToLower(a.Target), strings.ToLower(b.Target)),
			cmp.Compare(a.Port, b.Port),
			cmp.Compare(b.Weight, a.Weight),
		)
	})
	var targets []string
	for _, record := range records {
		if record.Target == "." {
			found.warnings = append(found.warnings, fmt.Errorf(`%s has the target ".", which says that the service is not offered`, s))
			continue
		}
		hostPort := net.JoinHostPort(targetHost(record.Target), strconv.Itoa(int(record.Port)))
		server, err := b.server(hostPort)
		if err != nil {
			found.warnings = append(found.warnings, &discovery.RecordError{Place: hostPort, Err: err})
			continue
		}
		server.Priority, server.Weight = int(record.Priority), int(record.Weight)
		found.servers = append(found.servers, server)
		targets = append(targets, record.Target)
	}
	known := b.targets.lookup(ctx, r, targets)
	for i, target := range targets {
		found.servers[i].LastAddrs = known[target].addrs
	}
	return found, nil
}

// targetHost returns the host to dial for an SRV target. Only localhost loses
// its final dot, since Go does not find "localhost." in the hosts file.
func targetHost(target string) string {
	if strings.EqualFold(target, "localhost.") {
		return "localhost"
	}
	return target
}
