// Rolling keeps requests flowing on one connection while every server under it
// is replaced. It ends with a rolling restart under numbered traffic, and counts
// what that costs natscout and stock nats.go. It starts its own etcd and NATS
// servers, on loopback:
//
//	go run ./examples/rolling
//
// It exits with status 1 if natscout does not recover, or if a message comes
// twice. All use of natscout is in this file; the others stand in for your
// infrastructure and workload.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/natsconn"
)

// prefix is where etcd lists the servers, one to a key.
const prefix = "/nats/servers/"

// connect is all that a program needs. The result embeds an ordinary
// *nats.Conn, which stays the same through every failover.
func connect(ctx context.Context, client *clientv3.Client, onEvent func(failover.Event)) (*natsconn.Conn, error) {
	return natsconn.Connect(ctx, natsconn.Config{
		Backends: []discovery.Backend{etcd.New(client, prefix)},
		// The rest is optional.
		Seamless:   true,                   // overlap the servers in a planned move
		MoveWindow: 400 * time.Millisecond, // well inside the servers' grace period
		OnEvent:    onEvent,
	})
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "rolling:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	site, err := startSite(ctx)
	if err != nil {
		return err
	}
	defer site.close()

	log := newTimeline(out)
	log.step("etcd lists a cluster of three")
	nc, err := connect(ctx, site.etcd.client, func(e failover.Event) { narrate(log, site, e) })
	if err != nil {
		return err
	}
	defer nc.Close()

	load, err := startTraffic(nc.Conn)
	if err != nil {
		return err
	}
	err = (&story{site: site, nc: nc, load: load, log: log}).play(ctx)
	sum := load.stop()
	log.step("so far %d of %d requests answered, %d reconnects, longest gap %v",
		sum.answered, sum.sent, nc.Stats().Reconnects, sum.longestGap.Round(time.Millisecond))
	if err != nil {
		return err
	}

	log.step("4. a rolling restart through lame duck mode, beside stock nats.go")
	ours, stock, err := rollingRestart(ctx, site, nc.Conn, log)
	if err != nil {
		return fmt.Errorf("step 4: %w", err)
	}
	return report(log, ours, stock)
}

// narrate puts the main events on the timeline. To log them all, set
// Config.Logger instead.
func narrate(log *timeline, site *site, e failover.Event) {
	switch e := e.(type) {
	case failover.ListChanged:
		if len(e.Added) > 0 {
			log.note("%s adds %s", e.Source, site.names(e.Added...))
		}
		if len(e.Removed) > 0 {
			log.note("%s drops %s", e.Source, site.names(e.Removed...))
		}
	case failover.Disconnected:
		log.note("lost %s", site.names(e.Server))
	case failover.Connected:
		log.note("connected to %s at %s in %v", site.names(e.Server), e.Server, e.Duration.Round(100*time.Microsecond))
	case failover.Moved:
		if e.Seamless {
			log.note("moved from %s to %s seamlessly", site.names(e.From), site.names(e.To))
		} else {
			log.note("moved from %s to %s with a reconnect:", site.names(e.From), site.names(e.To))
			log.note("  %.62v", e.Fallback)
		}
	}
}

// story does things to the servers. It only watches the client, and never
// helps it.
type story struct {
	site *site
	nc   *natsconn.Conn
	load *traffic
	log  *timeline
}

func (s *story) play(ctx context.Context) error {
	if err := s.load.awaitReplies(ctx); err != nil {
		return err
	}
	for i, step := range []struct {
		title string
		do    func(context.Context) error
	}{
		{"a node joins, and etcd is not told", s.join},
		{"the connected node dies", s.die},
		{"all nodes are replaced, on new ports that only etcd knows", s.replace},
	} {
		s.log.step("%d. %s", i+1, step.title)
		err := step.do(ctx)
		if err == nil {
			err = s.load.awaitReplies(ctx)
		}
		if err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

func (s *story) join(ctx context.Context) error {
	node, err := s.site.addNode(ctx, oldCluster)
	if err != nil {
		return err
	}
	return await(ctx, "the client to learn of "+node.Name()+" from INFO", func() bool {
		return slices.Contains(s.nc.DiscoveredServers(), node.ClientURL())
	})
}

func (s *story) die(ctx context.Context) error {
	victim := s.nc.ConnectedServerName()
	s.site.stopNode(victim)
	return await(ctx, "the client to move to another node", func() bool {
		name := s.nc.ConnectedServerName()
		return name != "" && name != victim
	})
}

func (s *story) replace(ctx context.Context) error {
	// The two clusters share no route, so neither can announce the other.
	if err := s.site.deploy(ctx, newCluster); err != nil {
		return err
	}
	s.site.stopCluster(oldCluster)
	return await(ctx, "the client to reach the new cluster", func() bool {
		return s.nc.ConnectedClusterName() == newCluster
	})
}
