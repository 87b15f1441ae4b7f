package consul_test

import (
	"context"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
)

func ExampleNew() {
	client, err := api.NewClient(api.DefaultConfig()) // reads CONSUL_HTTP_ADDR, CONSUL_HTTP_TOKEN and the like
	if err != nil {
		log.Fatal(err)
	}

	// A connection takes the backend in its configuration and calls Watch itself.
	backend := consul.New(client, "nats", consul.Tags("prod"), consul.AllowStale(30*time.Second))
	err = backend.Watch(context.Background(), func(servers []discovery.Server) {
		log.Println("listed:", servers)
	})
	log.Println("stale:", err)
}

func ExampleRegister() {
	client, err := api.NewClient(api.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	err = consul.Register(ctx, client, "nats", discovery.Registration{
		Server:   discovery.Server{URL: "nats://10.0.0.1:4222", Zone: "eu-1a"},
		OnChange: func(state discovery.RegistrationState, cause error) { log.Println(state, cause) },
	}, consul.RegisterTags("prod"))
	if err != nil {
		log.Println(err)
	}
}
