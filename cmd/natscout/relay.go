package main

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/natscout/natscout/cmd/natscout/internal/config"
	"github.com/natscout/natscout/metrics"
	"github.com/natscout/natscout/relay"
)

func newRelayCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "relay [SOURCE... | --config FILE]",
		Short: "Serve one stable address that leads to a good server",
		Long: `Serve one stable address, and find a good server for each client that connects.
When its server is about to stop, a client is moved and keeps its connection.
A client whose server is lost is disconnected, and its reconnect finds another.
SIGHUP reads the file, or the files that the flags name, again.

The relay lends its own login only to clients that show the --local-token, as
their token or password. Listening beyond loopback needs that token too.

` + sourceHelp,
		Example: `  natscout relay consul://127.0.0.1:8500/nats
  natscout relay --listen 4333 --pass-login --http 9090 dns://nats.example.com
  NATSCOUT_LOCAL_TOKEN=... natscout relay --creds app.creds wss://example.com
  natscout relay --config relay.conf --check`,
	}
	flags := a.addRelayFlags(cmd)
	d := &relayDaemon{daemon: a.newDaemon(cmd), flags: flags}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		d.args = args
		return d.run(cmd.Context())
	}
	return cmd
}

// relayDaemon is the state of natscout relay.
type relayDaemon struct {
	*daemon
	flags   *relayFlags
	args    []string
	sources sources // They belong to the configuration in use.
}

func (d *relayDaemon) run(ctx context.Context) error {
	if err := d.prepare(); err != nil {
		return err
	}
	if d.file != "" && len(d.args) > 0 {
		return usagef("give sources or --config, not both")
	}
	if name := d.conflictingFlag(); d.file != "" && name != "" {
		return usagef("--%s does not go with --config: set it in the file", name)
	}
	c, opened, err := d.load()
	if err != nil && d.file != "" {
		return d.reportInvalid(err)
	}
	if err != nil {
		return err
	}
	d.sources = opened
	defer func() { d.sources.close() }() // A reload replaces them.
	if d.check {
		return d.reportValid("a relay on "+c.Listen+" to "+backendNames(c.Upstream), nil)
	}
	return d.serve(ctx, func(ctx context.Context) (service, error) { return d.start(ctx, c) })
}

// load reads the file or the flags, and opens the sources.
func (d *relayDaemon) load() (relay.Config, sources, error) {
	if d.file == "" {
		return d.relayFromFlags(d.flags, d.args)
	}
	loaded, err := config.LoadRelay(d.file)
	if err != nil {
		return relay.Config{}, nil, err
	}
	opened, err := d.addFileSources(&loaded.Config.Upstream, loaded.Sources)
	return loaded.Config, opened, err
}

func (d *relayDaemon) start(ctx context.Context, c relay.Config) (service, error) {
	collector := metrics.New(metrics.Config{})
	d.registry.MustRegister(collector)
	c.Upstream.OnEvent, c.Upstream.Logger = collector.Observe, d.log
	r, err := relay.Listen(ctx, c)
	if err != nil {
		return service{}, err
	}
	collector.Track(r.Snapshot)
	d.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "natscout_relay_connections",
		Help: "Local connections to the relay.",
	}, func() float64 { return float64(r.Conns()) }))
	d.log.Info("relay is listening", "url", r.URL())
	return service{
		// An idle relay has no connection, so it is healthy if it knows of a server.
		health: func() error {
			if s := r.Snapshot(); !s.Connected && len(s.Candidates) == 0 {
				return errors.New("no server is known")
			}
			return nil
		},
		ready:    r.Ready,
		reload:   func() error { return d.reloadConfig(ctx, r) },
		shutdown: r.Shutdown,
	}, nil
}

// reloadConfig keeps the configuration in use if the new one cannot be applied.
func (d *relayDaemon) reloadConfig(ctx context.Context, r *relay.Relay) error {
	c, opened, err := d.load()
	if err != nil {
		return err
	}
	oldURL := r.URL()
	if err := r.Reload(ctx, c); err != nil {
		opened.close()
		return err
	}
	d.sources.close()
	d.sources = opened
	if r.URL() != oldURL {
		d.log.Info("relay is listening", "url", r.URL())
	}
	return nil
}
