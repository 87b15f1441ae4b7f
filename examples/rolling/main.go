// Rolling keeps one connection working while every server under it is replaced,
// and counts what a rolling restart costs natscout and stock nats.go.
package main

import (
	"context"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/examples/rolling/internal/demo"
	"github.com/natscout/natscout/natsconn"
)

func run(ctx context.Context, out io.Writer) error {
	site, err := demo.Start(ctx, out) // an etcd and three NATS servers, on loopback
	if err != nil {
		return err
	}
	defer site.Close()

	// nc embeds an ordinary *nats.Conn, which stays the same through every failover.
	nc, err := natsconn.Connect(ctx, natsconn.Config{
		Backends: []discovery.Backend{etcd.New(site.Etcd(), demo.Prefix)},
		OnEvent:  site.Narrate, // optional
	})
	if err != nil {
		return err
	}
	defer nc.Close()

	return site.Play(ctx, nc) // kills, replaces and restarts the servers under traffic
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
