package kubernetes_test

import (
	"context"
	"log"
	"os"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/kubernetes"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/selector"
)

// A client in a pod follows the Service nats in the namespace messaging.
func ExampleNew() {
	nc, err := natsconn.Connect(context.Background(), natsconn.Config{
		Backends: []discovery.Backend{kubernetes.New("messaging", "nats")},
		Selector: selector.PreferZone(os.Getenv("ZONE"), nil),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
}
