package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/config"
	"github.com/natscout/natscout/leaf"
)

func newLeafCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "leaf --config FILE",
		Short: "Run a leaf node whose hubs come from discovery",
		Long: `Run nats-server as a leaf node whose hubs come from discovery.

FILE is a nats-server configuration. Its remotes may name sources:

  port: 4222
  leaf {
    remotes [
      {sources: "consul://127.0.0.1:8500/hub", credentials: "edge.creds"}
    ]
  }

SIGHUP reloads the server's own settings. A change of remotes needs a restart.`,
		Example: `  natscout leaf --config leaf.conf --check
  natscout leaf --config leaf.conf --http 9090 --json`,
	}
	d := a.newDaemon(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if d.file == "" || len(args) > 0 {
			return usagef("give a file with --config, and no arguments")
		}
		if err := d.prepare(); err != nil {
			return err
		}
		defer d.close()
		c, err := config.LoadLeaf(d.file)
		if err != nil {
			return d.invalid(err)
		}
		for i, r := range c.Remotes {
			err = errors.Join(err, d.open(&c.Remotes[i].Upstream, r.Sources))
		}
		if err != nil {
			return d.invalid(err)
		}
		if d.check {
			return d.checkLeaf(c)
		}
		return d.serve(cmd.Context(), func(ctx context.Context) (service, error) { return d.startLeaf(ctx, c) })
	}
	return cmd
}

func (d *daemon) checkLeaf(c *config.Leaf) error {
	if err := c.Check(); err != nil {
		return d.invalid(err, c.Warnings...)
	}
	links := make([]string, len(c.Remotes))
	for i, r := range c.Remotes {
		links[i] = "account " + cmp.Or(r.LocalAccount, server.DEFAULT_GLOBAL_ACCOUNT) + " to " + backendNames(r.Upstream)
	}
	return d.reportValid("a leaf node that links "+strings.Join(links, "; "), c.Warnings)
}

func (d *daemon) startLeaf(ctx context.Context, c *config.Leaf) (service, error) {
	var node *leaf.Node
	var track []func()
	remotes := make([]leaf.Remote, len(c.Remotes))
	for i, r := range c.Remotes {
		number := strconv.Itoa(i + 1)
		collector := d.observe(&r.Upstream, d.log.With("remote", number), prometheus.Labels{"remote": number})
		track = append(track, func() { collector.Track(func() failover.Snapshot { return node.Snapshots()[i] }) })
		remotes[i] = r.Remote
	}
	node, err := leaf.New(ctx, leaf.Config{Options: c.Options, Remotes: remotes})
	if err != nil {
		return service{}, c.Scrub(err)
	}
	d.logLeaf(node, c)
	if err := node.Start(); err != nil {
		return service{}, err
	}
	for _, start := range track {
		start()
	}
	d.log.Info("leaf node is listening", "url", node.ClientURL())

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		node.WaitForShutdown()
	}()
	return service{
		stopped: stopped,
		health: func() error {
			for i, s := range node.Snapshots() {
				if !s.Connected {
					return fmt.Errorf("remote %d has no hub", i+1)
				}
			}
			return nil
		},
		reload: func() error { return d.reloadLeaf(node, c) },
		shutdown: func(ctx context.Context) error {
			go node.Shutdown() // it ends with the process if ctx ends first
			select {
			case <-stopped:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		},
	}, nil
}

// reloadLeaf applies the whole file or none of it.
func (d *daemon) reloadLeaf(node *leaf.Node, started *config.Leaf) error {
	c, err := config.LoadLeaf(d.file)
	if err != nil {
		return err
	}
	if !c.SameRemotes(started) {
		return errors.New("the remotes have changed, which needs a restart; nothing was applied")
	}
	if err := node.ReloadOptions(c.Options); err != nil {
		return c.Scrub(err)
	}
	d.logLeaf(node, c)
	return nil
}

// logLeaf logs c's warnings, and joins the server's log to the daemon's unless
// the file sends it elsewhere.
func (d *daemon) logLeaf(node *leaf.Node, c *config.Leaf) {
	for _, warning := range c.Warnings {
		d.log.Warn("configuration", "warning", warning.Error())
	}
	if o := c.Options; o.LogFile == "" && o.RemoteSyslog == "" && !o.Syslog {
		node.SetLoggerV2(serverLog{d.log.With("from", "nats-server")}, o.Debug, o.Trace, o.TraceVerbose)
	}
}

// serverLog is a server.Logger. The file's debug and trace keys decide what
// reaches it, so it drops nothing.
type serverLog struct{ log *slog.Logger }

func (l serverLog) Noticef(format string, v ...any) { l.log.Info(fmt.Sprintf(format, v...)) }
func (l serverLog) Warnf(format string, v ...any)   { l.log.Warn(fmt.Sprintf(format, v...)) }
func (l serverLog) Errorf(format string, v ...any)  { l.log.Error(fmt.Sprintf(format, v...)) }
func (l serverLog) Debugf(format string, v ...any)  { l.Noticef(format, v...) }
func (l serverLog) Tracef(format string, v ...any)  { l.Noticef(format, v...) }

// Fatalf does not return: the server counts on that.
func (l serverLog) Fatalf(format string, v ...any) {
	l.Errorf(format, v...)
	os.Exit(exitFailure)
}
