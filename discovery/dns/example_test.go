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
	// Share lets any number of connections use one series of look-ups.
	backend := discovery.Share(dns.SRV("nats.service.consul", dns.Resolver(consul)))
	nc, err := natsconn.Connect(context.Background(), natsconn.Config{Backends: []discovery.Backend{backend}})
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
}

// Each address of the name is a candidate of its own.
func ExampleHost() {
	nc, err := natsconn.Connect(context.Background(), natsconn.Config{
		Backends: []discovery.Backend{dns.Host("nats.example.com:4222", dns.Scheme("tls"))},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
}
