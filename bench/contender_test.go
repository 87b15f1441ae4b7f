package bench

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// contender is one way to keep a connection up.
type contender struct {
	name string
	// followsRegistry says that it learns of changes to a target's registry.
	followsRegistry bool
	connect         connector
}

// connector opens a contender's connection.
type connector func(b *testing.B, to target, opts ...nats.Option) client

// target is what a contender connects to.
type target struct {
	urls     []string
	registry *registry // if not nil, it lists urls
}

// client is a contender's connection.
type client struct {
	*nats.Conn
	// known returns the URLs of the servers that it could move to.
	known func() []string
	// close ends the connection and all that serves it.
	close func()
}

var contenders = []contender{
	{name: "natscout", followsRegistry: true, connect: connectNatscout},
	{name: "tuned", followsRegistry: true, connect: connectTuned},
	{name: "default", connect: connectDefault},
}

// compare runs measure as a sub-benchmark for each contender.
func compare(b *testing.B, measure func(*testing.B, contender)) {
	compareAmong(b, contenders, measure)
}

func compareAmong(b *testing.B, field []contender, measure func(*testing.B, contender)) {
	for _, c := range field {
		b.Run(c.name, func(b *testing.B) {
			measure(b, c)
			b.ReportMetric(0, "ns/op") // hides a figure that includes each trial's set-up
		})
	}
}

func connectNatscout(b *testing.B, to target, opts ...nats.Option) client {
	return natscoutWith(natsconn.Config{})(b, to, opts...)
}

// natscoutWith connects with base and a backend for the target.
func natscoutWith(base natsconn.Config) connector {
	return func(b *testing.B, to target, opts ...nats.Option) client {
		cfg := base
		cfg.Backends = []discovery.Backend{static.New(to.urls...)}
		if to.registry != nil {
			cfg.Backends[0] = etcd.New(to.registry.client, prefix)
		}
		ctx, cancel := context.WithTimeout(b.Context(), testbed.Patience)
		defer cancel()
		nc, err := natsconn.Connect(ctx, cfg, opts...)
		require.NoError(b, err)
		return client{Conn: nc.Conn, known: nc.Servers, close: nc.Close}
	}
}

func connectTuned(b *testing.B, to target, opts ...nats.Option) client {
	opts = append([]nats.Option{
		nats.Timeout(250 * time.Millisecond),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(10 * time.Millisecond),
		nats.ReconnectJitter(0, 0),
	}, opts...)
	if to.registry == nil {
		return connectDefault(b, to, opts...)
	}
	// Gossip would put back the servers that the registry has dropped.
	c := connectDefault(b, to, append(opts, nats.IgnoreDiscoveredServers())...)
	stop := to.registry.feed(b, c.Conn)
	c.close = func() {
		stop()
		c.Close()
	}
	return c
}

// connectLeaving is connectTuned, and leaves a server in lame duck mode at once.
func connectLeaving(b *testing.B, to target, opts ...nats.Option) client {
	return connectTuned(b, to, append(opts, nats.LameDuckModeHandler(func(nc *nats.Conn) {
		_ = nc.ForceReconnect() // fails only once closed
	}))...)
}

func connectDefault(b *testing.B, to target, opts ...nats.Option) client {
	nc, err := nats.Connect(strings.Join(to.urls, ","), opts...)
	require.NoError(b, err)
	return client{Conn: nc, known: nc.Servers, close: nc.Close}
}
