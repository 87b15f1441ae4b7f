// Package demo stands in for the infrastructure and the workload of the rolling
// example. A program that uses natscout needs none of it.
package demo

import (
	"context"
	"fmt"
	"io"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/natsconn"
)

// Prefix is where etcd lists the servers, one to a key.
const Prefix = "/nats/servers/"

// Demo is an etcd and the NATS cluster that it lists, on loopback.
type Demo struct {
	site *site
	log  *timeline
}

// Start starts the servers. The demonstration is printed to out.
func Start(ctx context.Context, out io.Writer) (*Demo, error) {
	site, err := startSite(ctx)
	if err != nil {
		return nil, err
	}
	d := &Demo{site: site, log: newTimeline(out)}
	d.log.step("etcd lists a cluster of three")
	return d, nil
}

// Etcd returns a client of the etcd that lists the servers.
func (d *Demo) Etcd() *clientv3.Client { return d.site.etcd.client }

// Close stops the servers and removes their data.
func (d *Demo) Close() { d.site.close() }

// Play sends traffic through nc while it kills, replaces and restarts the
// servers. It fails if nc does not recover, or if the rolling restart costs nc a
// message, a request or a reconnect.
func (d *Demo) Play(ctx context.Context, nc *natsconn.Conn) error {
	load, err := startTraffic(nc.Conn)
	if err != nil {
		return err
	}
	err = (&story{site: d.site, nc: nc, load: load, log: d.log}).play(ctx)
	sum := load.stop()
	d.log.step("so far %d of %d requests answered, %d reconnects, longest gap %v",
		sum.answered, sum.sent, nc.Stats().Reconnects, sum.longestGap.Round(time.Millisecond))
	if err != nil {
		return err
	}

	d.log.step("4. a rolling restart through lame duck mode, beside stock nats.go")
	ours, stock, err := rollingRestart(ctx, d.site, nc.Conn, d.log)
	if err != nil {
		return fmt.Errorf("step 4: %w", err)
	}
	return report(d.log, ours, stock)
}

// Narrate prints the main events of a connection. To log them all, set
// Config.Logger instead.
func (d *Demo) Narrate(e failover.Event) {
	switch e := e.(type) {
	case failover.ListChanged:
		if len(e.Added) > 0 {
			d.log.note("%s adds %s", e.Source, d.site.names(e.Added...))
		}
		if len(e.Removed) > 0 {
			d.log.note("%s drops %s", e.Source, d.site.names(e.Removed...))
		}
	case failover.Disconnected:
		d.log.note("lost %s", d.site.names(e.Server))
	case failover.Connected:
		d.log.note("connected to %s at %s in %v", d.site.names(e.Server), e.Server, e.Duration.Round(100*time.Microsecond))
	case failover.Moved:
		d.log.note("moved from %s to %s", d.site.names(e.From), d.site.names(e.To))
		if e.Fallback != nil {
			d.log.note("  %.62v", e.Fallback)
		}
	}
}
