// Package static is the backend for a fixed list of servers.
package static

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/guard"
)

// New returns a backend that lists urls. Each may hold several URLs with
// commas between them, as nats.Connect takes them. It is otherwise like
// [Servers].
func New(urls ...string) discovery.Backend {
	var servers []discovery.Server
	for _, joined := range urls {
		parts, err := address.Split(joined)
		if err != nil {
			return &list{err: err}
		}
		for _, url := range parts {
			servers = append(servers, discovery.Server{URL: url})
		}
	}
	return Servers(servers...)
}

// Servers returns a backend that lists servers, which may carry their own
// Settings. If one URL requires TLS, so does every bare address in the list,
// and if all URLs with a scheme are ws or wss, bare addresses are WebSocket too.
// A malformed URL fails the first connect with [discovery.ErrMisconfigured].
func Servers(servers ...discovery.Server) discovery.Backend {
	addrs := make([]address.Address, len(servers))
	for i, s := range servers {
		var err error
		if addrs[i], err = address.Parse(s.URL); err != nil {
			return &list{err: fmt.Errorf("entry %d: %w", i+1, err)}
		}
	}
	scheme := bareScheme(addrs)

	l := &list{Harmless: true, servers: make([]discovery.Server, len(servers))}
	for i, s := range servers {
		if scheme != address.NATS && addrs[i].Bare {
			s.URL = scheme + "://" + strings.TrimSpace(s.URL)
		}
		l.servers[i] = s.Clone()
	}
	return l
}

// bareScheme returns the scheme that bare addresses take from the URLs beside them.
func bareScheme(addrs []address.Address) string {
	bare := address.Address{Scheme: address.NATS}
	tcp := func(a address.Address) bool { return !a.Bare && !a.WebSocket() }
	if slices.ContainsFunc(addrs, address.Address.WebSocket) && !slices.ContainsFunc(addrs, tcp) {
		bare.Scheme = address.WS
	}
	if slices.ContainsFunc(addrs, address.Address.Secure) {
		bare = bare.Secured()
	}
	return bare.Scheme
}

type list struct {
	guard.Harmless
	servers []discovery.Server
	err     error
}

func (l *list) Watch(_ context.Context, update func([]discovery.Server)) error {
	if l.err != nil {
		return fmt.Errorf("%w: %w", discovery.ErrMisconfigured, l.err)
	}
	update(l.servers)
	return nil
}

func (*list) String() string { return "static" }

// GoString keeps the credentials in the list out of %#v.
func (l *list) GoString() string { return fmt.Sprintf("static.Servers(%v)", l.servers) }
