package dns_test

import (
	"context"
	"log"
	"net"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/dns"
	"github.com/natscout/natscout/natsconn"
)

// A Consul agent's DNS port answers for the list and for its targets.
func ExampleSRV() {
	consul := &net.Resolver{
		PreferGo: true,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:8600")
		},
	}
	nc, err := natsconn.Connect(context.Background(), natsconn.Config{
		Backends: []discovery.Backend{dns.SRV("nats.service.consul", dns.Resolver(consul))},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
}

// Each pod of a Kubernetes headless service is a candidate of its own.
func ExampleHost() {
	nc, err := natsconn.Connect(context.Background(), natsconn.Config{
		Backends: []discovery.Backend{dns.Host("nats.default.svc.cluster.local:4222", dns.Scheme("tls"))},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
}
