package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/natscout/natscout/cmd/natscout/internal/sidecar"
	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/text"
)

// registerFlags are the flags of natscout register.
type registerFlags struct {
	server   discovery.Server
	labels   []string
	id       string
	ttl      time.Duration
	checkURL string
	monitor  string
	connect  *connectFlags
	telemetry
}

func newRegisterCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "register --url URL [flags] REGISTRY",
		Short: "Keep a nats-server listed in etcd or Consul",
		Long: `Keep a nats-server listed in etcd or Consul. Run one beside each server.

The server is listed while it accepts the login. In lame duck mode it is marked
as draining until it closes this command's connection or, with --monitor, until
it exits. It is withdrawn when it stops or is silent for half of --ttl, and
listed again when it is back. SIGTERM or SIGINT removes the record. A registry
that fails is retried.

Only a client is told of lame duck mode, so this command logs in and stays
connected. Its user needs no permissions. It exits if the first login is
refused, and only warns of a later refusal.

REGISTRY is etcd://host:2379/prefix or consul://host:8500/service.`,
		Example: `  natscout register --url nats://10.0.0.1:4222 consul://127.0.0.1:8500/nats

  natscout register --url tls://n1.example.com --check-url 127.0.0.1:4222 \
    --name n1 --zone eu-1a --label rack=7 --creds sidecar.creds \
    etcd://127.0.0.1:2379/nats/servers`,
	}
	var r registerFlags
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&r.server.URL, "url", "", "the `URL` at which clients reach the server (required)")
	f.StringVar(&r.checkURL, "check-url", "", "the `URL` at which to check it (default --url)")
	f.StringVar(&r.monitor, "monitor", "", "its monitoring `host:port`, to see lame duck end")
	f.StringVar(&r.server.Name, "name", "", "the server's name")
	f.StringVar(&r.server.Zone, "zone", "", "the server's zone")
	f.IntVar(&r.server.Priority, "priority", 0, "clients prefer the lowest")
	f.IntVar(&r.server.Weight, "weight", 1, "its share within its priority")
	f.StringVar(&r.server.Profile, "profile", "", "the profile of settings that clients need for it")
	f.StringArrayVar(&r.labels, "label", nil, "a label, as `name=value`; may be repeated")
	f.StringVar(&r.id, "id", "", "the record's name (default made from --url)")
	f.DurationVar(&r.ttl, "ttl", 10*time.Second, "how long the record outlives a crash")
	f.StringVar(&r.httpAddr, "http", "", "serve /healthz, /readyz and /metrics on `[host:]port`")
	f.BoolVar(&r.json, "json", false, "log as JSON")
	r.connect = a.addConnectFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usagef("give one registry, such as consul://127.0.0.1:8500/nats")
		}
		return a.register(cmd.Context(), &r, args[0])
	}
	return cmd
}

// register keeps the record until ctx ends.
func (a *app) register(ctx context.Context, flags *registerFlags, registry string) error {
	r, err := flags.registration()
	if err != nil {
		return err
	}
	target, err := flags.target()
	if err != nil {
		return err
	}
	ss, err := a.openSources([]string{registry})
	if err != nil {
		return err
	}
	defer ss.close()
	if ss[0].Register == nil {
		return usagef("a server cannot be registered in %s: give an etcd:// or consul:// URL", ss[0].Backend)
	}

	if err := flags.setUp(a.stderr); err != nil {
		return err
	}
	status := newRegisterStatus(a, &flags.telemetry, r.Server)
	// /healthz always passes, because a restart would fix neither the server nor the registry.
	stopHTTP, err := flags.serveHTTP(func() error { return nil }, status.ready)
	if err != nil {
		return err
	}
	defer stopHTTP()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	checker := &sidecar.Checker{
		Target: target, Monitor: flags.monitor, Timeout: max(r.TTL/2, time.Second),
		OnWarning: status.warn, OnRefused: cancel,
	}
	defer checker.Close()
	r.CheckEvery, r.OnChange = sidecar.CheckEvery, status.changed
	r.Check = func(ctx context.Context) error {
		err := checker.Check(ctx)
		status.updateCause(err)
		return err
	}

	err = ss[0].Register(ctx, r)
	switch cause := context.Cause(ctx); {
	case errors.Is(err, discovery.ErrMisconfigured):
		return withCode(exitUsage, err)
	case errors.Is(cause, sidecar.ErrLoginRefused):
		return cause
	}
	return err
}

// registration returns the record, or a usage error that names the flag.
func (f *registerFlags) registration() (discovery.Registration, error) {
	r := discovery.Registration{Server: f.server, ID: f.id, TTL: f.ttl}
	addr, err := address.Parse(f.server.URL)
	switch {
	case f.server.URL == "":
		return r, usagef("--url is required: the address at which clients reach the server")
	case err != nil:
		return r, usagef("--url: %w", err)
	case addr.User != nil:
		return r, usagef("--url must not hold credentials: use --user, --token or --creds")
	case net.ParseIP(addr.Host).IsUnspecified():
		return r, usagef("--url: clients cannot connect to %s; give an address of the server", addr.Host)
	case f.server.Weight < 1:
		return r, usagef("--weight must be at least 1")
	case f.ttl < time.Second:
		return r, usagef("--ttl must be at least 1s")
	case !text.Printable(f.id) || strings.ContainsAny(f.id, "/?#% "):
		return r, usagef("--id must have no control character, no space and none of / ? # %%")
	}
	r.Server.URL, r.Server.Labels = addr.String(), map[string]string{}
	for _, label := range f.labels {
		name, value, ok := strings.Cut(label, "=")
		if !ok || name == "" {
			return r, usagef("--label %q is not name=value", label)
		}
		r.Server.Labels[name] = value
	}
	return r, nil
}

// target returns what to check. Wherever that is, its certificate has to be for
// the name that clients use.
func (f *registerFlags) target() (dial.Target, error) {
	settings, err := f.connect.settings([]string{f.server.URL})
	if err != nil {
		return dial.Target{}, err
	}
	if _, _, err := net.SplitHostPort(f.monitor); f.monitor != "" && err != nil {
		return dial.Target{}, usagef("--monitor must be host:port, such as 127.0.0.1:8222")
	}
	from := "--url"
	if f.checkURL != "" {
		from = "--check-url"
	}
	checked, err := address.Parse(cmp.Or(f.checkURL, f.server.URL))
	if err != nil {
		return dial.Target{}, usagef("--check-url: %w", err)
	}
	advertised, _ := address.Parse(f.server.URL) // registration has checked it
	if checked.Bare && advertised.Scheme == address.TLS {
		checked = checked.Secured()
	}
	settings.TLSName = cmp.Or(settings.TLSName, advertised.Host)
	settings.Login = cmp.Or(catalog.URLLogin(checked), settings.Login)
	return dial.Target{Server: discovery.Server{URL: checked.String(), Source: from}, Settings: settings}, nil
}
