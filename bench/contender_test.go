package bench

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// contender is one way to keep a connection up.
type contender struct {
	name   string
	kind   kind
	config natsconn.Config // for kindNatscout
}

type kind int

const (
	kindNatscout kind = iota
	kindStock
	kindTuned
)

var (
	natscout = contender{name: "natscout"}
	stock    = contender{name: "default", kind: kindStock}
	tuned    = contender{name: "tuned", kind: kindTuned}
	seamless = contender{name: "Seamless", config: natsconn.Config{Seamless: true}}
)

// target is what a contender connects to.
type target struct {
	urls []string
	// backend, if set, is where natscout finds the servers.
	backend discovery.Backend
	// feed, if set, keeps the pool of tuned nats.go up to date.
	feed *feed
}

func at(urls ...string) target { return target{urls: urls} }

// client is a contender's connection.
type client struct {
	*nats.Conn
	// known returns the URLs of the servers that it could move to.
	known func() []string
	close func()
}

// connect opens a connection that ends with the test, if not before.
func (c contender) connect(t *testing.T, to target, opts ...nats.Option) client {
	nc, err := c.dial(t.Context(), to, opts...)
	require.NoError(t, err)
	t.Cleanup(nc.close)
	return nc
}

func (c contender) dial(ctx context.Context, to target, opts ...nats.Option) (client, error) {
	switch c.kind {
	case kindNatscout:
		return dialNatscout(ctx, c.config, to, opts)
	case kindTuned:
		opts = slices.Concat(tuning, opts)
		if to.feed != nil { // Gossip would put back the servers that the registry has dropped.
			opts = append(opts, nats.IgnoreDiscoveredServers())
		}
	}
	nc, err := nats.Connect(strings.Join(to.urls, ","), opts...)
	if err != nil {
		return client{}, err
	}
	if to.feed != nil {
		to.feed.add(nc)
	}
	return client{Conn: nc, known: nc.Servers, close: nc.Close}, nil
}

const tunedTimeout = 250 * time.Millisecond

var tuning = []nats.Option{
	nats.Timeout(tunedTimeout),
	nats.MaxReconnects(-1),
	nats.ReconnectWait(10 * time.Millisecond),
	nats.ReconnectJitter(0, 0),
	nats.LameDuckModeHandler(func(nc *nats.Conn) {
		_ = nc.ForceReconnect() // fails only once closed
	}),
}

// quickPings has tuned nats.go ping three times a second. The third ping gives up,
// so this matches a DeadAfter of 1 s.
func (c contender) quickPings() []nats.Option {
	if c.kind != kindTuned {
		return nil
	}
	return []nats.Option{nats.PingInterval(time.Second / 3)}
}

func dialNatscout(ctx context.Context, cfg natsconn.Config, to target, opts []nats.Option) (client, error) {
	if to.backend == nil {
		to.backend = static.New(to.urls...)
	}
	cfg.Backends = []discovery.Backend{to.backend}
	ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
	defer cancel()
	nc, err := natsconn.Connect(ctx, cfg, opts...)
	if err != nil {
		return client{}, err
	}
	return client{Conn: nc.Conn, known: nc.Servers, close: nc.Close}, nil
}

// connectPlain opens a connection that is part of the test bed.
func connectPlain(t *testing.T, url string) *nats.Conn {
	return stock.connect(t, at(url), nats.NoReconnect()).Conn
}
