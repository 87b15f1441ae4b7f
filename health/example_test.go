package health_test

import (
	"context"
	"log"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/natsconn"
)

func Example() {
	orders := health.Check{Name: "orders", Run: func(ctx context.Context, s health.Server) error {
		_, err := s.Request(ctx, "orders.ping", nil)
		return err
	}}
	nc, err := natsconn.Connect(context.Background(), natsconn.Config{
		Backends: []discovery.Backend{static.New("nats://127.0.0.1:4222")},
		Health:   []health.Check{health.Majority(), orders},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
}
