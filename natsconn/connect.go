package natsconn

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/engine"
)

// Config says where servers come from and how to reach them.
type Config = failover.Config

// Connect finds a server and returns a connection that will find another
// whenever it must.
//
// It fails when ctx ends or when every candidate, the backends asked again and
// the Refresher have all been tried, with a [*failover.ConnectError]. With
// [nats.RetryOnFailedConnect] it then returns a connection that keeps trying.
// ctx bounds only this call: the connection lasts until it is closed.
//
// opts keep their meaning. Those for TLS and login become cfg.Defaults, and one
// that cannot be honoured is an error.
func Connect(ctx context.Context, cfg Config, opts ...nats.Option) (*Conn, error) {
	o, err := applyOptions(opts)
	if err != nil {
		return nil, err
	}
	return connect(ctx, cfg, o)
}

// ConnectURL takes what [nats.Connect] takes: one URL, several with commas
// between them, or none for [nats.DefaultURL]. For a registry's URL, such as
// etcd://, use Connect in package discovery/source.
//
// URLs are read as nats.go reads them: ":4222" is this host, an unknown scheme is nats, and a
// path or query counts only for WebSocket. One tls or wss URL requires TLS of them all. Unlike
// nats.go, it lets WebSocket URLs mix with others. It refuses a port outside 1 to 65535, a host
// name that is not ASCII, and an @ after the host, which is usually part of a password that
// needs percent-encoding.
func ConnectURL(url string, opts ...nats.Option) (*Conn, error) {
	list := func(o *nats.Options) error {
		o.Servers = []string{url}
		return nil
	}
	o, err := applyOptions(append([]nats.Option{list}, opts...))
	if err != nil {
		return nil, err
	}
	return connect(context.Background(), Config{}, o)
}

func connect(ctx context.Context, cfg Config, o nats.Options) (*Conn, error) {
	b, err := newBridge(ctx, cfg, o, engine.Options{SecureURL: secureURL(o)}, nil)
	if err != nil {
		return nil, err
	}
	c := &Conn{engine: b.engine, session: b.session}
	stream, err := c.session.Connect(ctx, engine.Limits{Rounds: 1})
	if err == nil || o.RetryOnFailedConnect && ctx.Err() == nil {
		c.Conn, err = b.open(o, outcome{stream, err})
	}
	if err != nil {
		c.engine.Close()
		return nil, err
	}
	return c, nil
}
