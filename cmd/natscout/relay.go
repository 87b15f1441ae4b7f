package main

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/natscout/natscout/cmd/natscout/internal/config"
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
	var alsoInFile []*pflag.Flag
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { alsoInFile = append(alsoInFile, flag) })
	d := a.newDaemon(cmd)

	// load reads the configuration, and adds its sources to d.opened.
	load := func(args []string) (relay.Config, error) {
		if d.file == "" {
			return d.relayFromFlags(flags, args)
		}
		loaded, err := config.LoadRelay(d.file)
		if err != nil {
			return relay.Config{}, err
		}
		err = d.open(&loaded.Config.Upstream, loaded.Sources)
		return loaded.Config, err
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := d.prepare(); err != nil {
			return err
		}
		defer d.close()
		if d.file != "" && len(args) > 0 {
			return usagef("give sources or --config, not both")
		}
		for _, flag := range alsoInFile {
			if d.file != "" && flag.Changed {
				return usagef("--%s does not go with --config: set it in the file", flag.Name)
			}
		}
		c, err := load(args)
		switch {
		case err != nil && d.file != "":
			return d.invalid(err)
		case err != nil:
			return err
		case d.check:
			return d.reportValid("a relay on "+c.Listen+" to "+backendNames(c.Upstream), nil)
		}
		return d.serve(cmd.Context(), func(ctx context.Context) (service, error) {
			return d.startRelay(ctx, c, func() (relay.Config, error) { return load(args) })
		})
	}
	return cmd
}

func (d *daemon) startRelay(ctx context.Context, c relay.Config, load func() (relay.Config, error)) (service, error) {
	collector := d.observe(&c.Upstream, d.log, nil)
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
		// An idle relay has no upstream, so knowing of a server has to do.
		health: func() error {
			if s := r.Snapshot(); !s.Connected && len(s.Candidates) == 0 {
				return errors.New("no server is known")
			}
			return nil
		},
		ready:    r.Ready,
		reload:   func() error { return d.reloadRelay(ctx, r, load) },
		shutdown: r.Shutdown,
	}, nil
}

// reloadRelay closes the sources of whichever configuration is not in use afterwards.
func (d *daemon) reloadRelay(ctx context.Context, r *relay.Relay, load func() (relay.Config, error)) error {
	unused, url := d.opened, r.URL()
	d.opened = nil
	c, err := load()
	if err == nil {
		err = r.Reload(ctx, c)
	}
	if err != nil {
		unused, d.opened = d.opened, unused
	}
	unused.close()
	if r.URL() != url {
		d.log.Info("relay is listening", "url", r.URL())
	}
	return err
}
