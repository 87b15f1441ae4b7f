package bench

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
)

// transport is a way to reach a server.
type transport string

const (
	overTCP       transport = "TCP"
	overTLS       transport = "TLS"
	overWebSocket transport = "WebSocket"
)

func (tr transport) start(t *testing.T, ca *testbed.CA, opts ...testbed.Option) (*testbed.Server, discovery.Server) {
	switch tr {
	case overTLS:
		s := testbed.StartServer(t, append(opts, testbed.TLS(ca.ServerConfig()))...)
		return s, discovery.Server{URL: s.URL(), Settings: discovery.Settings{TLS: ca.ClientConfig()}}
	case overWebSocket:
		s := testbed.StartServer(t, append(opts, testbed.WebSocket(t))...)
		return s, discovery.Server{URL: s.WebSocketURL()}
	}
	s := testbed.StartServer(t, opts...)
	return s, discovery.Server{URL: s.URL()}
}

// reach returns what c needs to connect to servers. nats.go has one TLS
// configuration for all, which is the first server's.
func reach(c contender, servers ...discovery.Server) (to target, opts []nats.Option) {
	if c.kind == kindNatscout {
		return target{backend: static.Servers(servers...)}, nil
	}
	for _, s := range servers {
		to.urls = append(to.urls, s.URL)
	}
	if cfg := servers[0].Settings.TLS; cfg != nil {
		opts = append(opts, nats.Secure(cfg))
	}
	return to, opts
}
