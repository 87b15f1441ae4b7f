package file_test

import (
	"context"
	"log"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/file"
	"github.com/natscout/natscout/natsconn"
)

func ExampleNew() {
	nc, err := natsconn.Connect(context.Background(), natsconn.Config{
		Backends: []discovery.Backend{file.New("/etc/nats/servers")},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
}
