package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/natscout/natscout/internal/config"
	"github.com/natscout/natscout/relay"
)

func newRelayCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "relay [SOURCE... | --config FILE]",
		Short: "Serve one stable address that leads to a good server",
		Long: `Serve one stable address, and find a good server for each client that connects.
A client whose server is lost is disconnected, and its reconnect finds another.

The relay lends its own login only to clients that show the --local-token, as
their token or password. Listening beyond loopback needs that token too.

` + sourceHelp,
		Example: `  natscout relay consul://127.0.0.1:8500/nats
  natscout relay --listen 4333 --pass-login --http 9090 dns://nats.example.com
  NATSCOUT_LOCAL_TOKEN=... natscout relay --creds app.creds wss://example.com
  natscout relay --config relay.conf --check`,
	}
	var c relay.Config
	var selector, zone string
	f := cmd.Flags()
	f.StringVar(&c.Listen, "listen", "", "local `[host:]port` (default 127.0.0.1:4222)")
	f.BoolVar(&c.Leaf, "leaf", false, "serve leaf nodes, by default on port 7422")
	f.StringVar(&c.Token, "local-token", "", "`token` for clients ($NATSCOUT_LOCAL_TOKEN)")
	f.BoolVar(&c.PassLogin, "pass-login", false, "send clients' own logins to the servers")
	f.StringVar(&selector, "selector", "", "`name` of the way to pick a server, one of\n"+strings.Join(config.Selectors, ", "))
	f.StringVar(&zone, "prefer-zone", "", "try the servers in this `zone` first")
	connect := a.addConnectFlags(cmd)
	timeout := a.addTimeout(cmd, config.DefaultTimeout, "limit for each stage of an attempt")
	var alsoInFile []*pflag.Flag
	f.VisitAll(func(flag *pflag.Flag) { alsoInFile = append(alsoInFile, flag) })
	d := a.newDaemon(cmd)
	_ = cmd.RegisterFlagCompletionFunc("selector", // it fails only for an unknown flag
		cobra.FixedCompletions(config.Selectors, cobra.ShellCompDirectiveNoFileComp))

	fromFlags := func(args []string) (err error) {
		if selector != "" && !slices.Contains(config.Selectors, selector) {
			return usagef("--selector must be one of %s", strings.Join(config.Selectors, ", "))
		}
		config.Choose(&c.Upstream, selector, zone)
		if c.Upstream.Defaults, err = connect.settings(); err != nil {
			return err
		}
		if c.Upstream.Timeout, err = timeout(); err != nil {
			return err
		}
		c.Token = cmp.Or(c.Token, a.getenv("NATSCOUT_LOCAL_TOKEN"))
		urls := args
		if len(args) == 0 {
			urls = []string{a.getenv("NATS_URL")}
		}
		if err := config.PrepareRelay(&c, urls, "--local-token"); err != nil {
			return withCode(exitUsage, err)
		}
		d.opened, err = a.openSources(args)
		c.Upstream.Backends = d.opened.backends()
		return err
	}
	fromFile := func(args []string) error {
		if len(args) > 0 {
			return usagef("give sources or --config, not both")
		}
		for _, flag := range alsoInFile {
			if flag.Changed {
				return usagef("--%s does not go with --config: set it in the file", flag.Name)
			}
		}
		loaded, err := config.LoadRelay(d.file)
		if err == nil {
			c = loaded.Config
			err = d.open(&c.Upstream, loaded.Sources)
		}
		if err != nil {
			return d.invalid(err)
		}
		return nil
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := d.prepare(); err != nil {
			return err
		}
		defer d.close()
		configure := fromFlags
		if d.file != "" {
			configure = fromFile
		}
		if err := configure(args); err != nil {
			return err
		}
		if d.check {
			return d.reportValid("a relay on "+c.Listen+" to "+backendNames(c.Upstream), nil)
		}
		return d.serve(cmd.Context(), func(ctx context.Context) (service, error) { return d.startRelay(ctx, c) })
	}
	return cmd
}

func (d *daemon) startRelay(ctx context.Context, c relay.Config) (service, error) {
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
		reload:   func() error { return errors.New("a relay takes new settings only when it restarts") },
		shutdown: r.Shutdown,
	}, nil
}
