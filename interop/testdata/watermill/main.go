// Command watermill answers each message on "echo" with one on "echoed", through
// watermill-nats, which calls nats.Connect itself. Its argument is a file that lists
// the servers.
package main

import (
	"context"
	"log"
	"os"

	watermillnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/file"
	"github.com/natscout/natscout/natsconn"
)

func main() {
	options := []nats.Option{natsconn.Option(natsconn.Config{Backends: []discovery.Backend{file.New(os.Args[1])}})}
	const unusedURL = "nats://ignored.invalid"
	core := watermillnats.JetStreamConfig{Disabled: true}

	publisher, err := watermillnats.NewPublisher(watermillnats.PublisherConfig{URL: unusedURL, NatsOptions: options, JetStream: core}, nil)
	if err != nil {
		log.Fatal(err)
	}
	subscriber, err := watermillnats.NewSubscriber(watermillnats.SubscriberConfig{URL: unusedURL, NatsOptions: options, JetStream: core}, nil)
	if err != nil {
		log.Fatal(err)
	}
	messages, err := subscriber.Subscribe(context.Background(), "echo")
	if err != nil {
		log.Fatal(err)
	}
	for m := range messages {
		if err := publisher.Publish("echoed", m); err != nil {
			log.Fatal(err)
		}
		m.Ack()
	}
}
