package bench

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// BenchmarkWebSocket is [BenchmarkThroughput] over ws. nats.go always masks.
func BenchmarkWebSocket(b *testing.B) {
	for _, l := range []load{
		{name: "pub-128B", size: 128},
		{name: "pub-16KiB", size: 16 << 10},
		{name: "pubsub-128B", size: 128, subscribe: true},
		{name: "pubsub-16KiB", size: 16 << 10, subscribe: true},
	} {
		b.Run(l.name+"/masked", func(b *testing.B) { overWebSocket(b, l, discovery.WebSocket{}) })
		b.Run(l.name+"/unmasked", func(b *testing.B) { overWebSocket(b, l, discovery.WebSocket{NoMasking: true}) })
	}
}

func overWebSocket(b *testing.B, l load, settings discovery.WebSocket) {
	connect := func(b *testing.B, to target, opts ...nats.Option) client {
		nc, err := natsconn.Connect(b.Context(), natsconn.Config{
			Backends: []discovery.Backend{static.New(to.urls...)},
			Defaults: discovery.Settings{WebSocket: &settings},
		}, opts...)
		require.NoError(b, err)
		require.Equal(b, settings.NoMasking, nc.Snapshot().Transport.NoMasking)
		return client{Conn: nc.Conn, close: nc.Close}
	}
	// nats.go hangs up on a frame of over 8 times max_payload, and a server can
	// put a whole batch in one.
	s := testbed.StartServer(b, testbed.WebSocket(b), func(o *server.Options) { o.MaxPayload = batchBytes / 4 })
	l.takeTurns(b, connect, target{urls: []string{s.WebSocketURL()}})
}
