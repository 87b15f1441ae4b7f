package etcd_test

import (
	"context"
	"log"
	"os"
	"os/signal"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
)

func ExampleNew() {
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            []string{"127.0.0.1:2379"},
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	// A connection takes the backend in its configuration and calls Watch itself.
	backend := etcd.New(client, "/nats/servers")
	err = backend.Watch(context.Background(), func(servers []discovery.Server) {
		log.Println("listed:", servers)
	})
	log.Println("stale:", err)
}

func ExampleRegister() {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"127.0.0.1:2379"}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	err = etcd.Register(ctx, client, "/nats/servers", discovery.Registration{
		Server:   discovery.Server{URL: "nats://10.0.0.1:4222", Zone: "eu-1a"},
		OnChange: func(state discovery.RegistrationState, cause error) { log.Println(state, cause) },
	})
	if err != nil {
		log.Println(err)
	}
}
