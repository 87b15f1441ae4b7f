package natsconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/selector"
)

// unset marks a duration that no option has touched, where 0 has a meaning.
const unset time.Duration = -1

// applyOptions applies opts to nats.go's defaults, less those that natscout has
// its own defaults for. What the user asked for can then be told apart.
func applyOptions(opts []nats.Option) (nats.Options, error) {
	o := nats.GetDefaultOptions()
	o.MaxReconnect, o.Timeout = -1, 0
	o.ReconnectWait, o.ReconnectJitter, o.ReconnectJitterTLS = unset, unset, unset
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(&o); err != nil {
			return nats.Options{}, err
		}
	}
	return o, nil
}

// adoptOptions moves into cfg the options whose work natscout takes over.
func adoptOptions(cfg *Config, o nats.Options) error {
	if err := refuseOptions(*cfg, o); err != nil {
		return err
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, o.Timeout)
	if o.NoRandomize {
		cfg.Selector = selector.Ordered()
	}
	if o.IgnoreDiscoveredServers {
		cfg.Gossip.Mode = infogossip.Off
	}
	if err := adoptTLS(&cfg.Defaults, o); err != nil {
		return err
	}
	if err := adoptLogin(&cfg.Defaults, o); err != nil {
		return err
	}
	if err := adoptWebSocket(&cfg.Defaults, o); err != nil {
		return err
	}
	return adoptServers(cfg, o)
}

// refuseOptions names an option that cannot be honoured.
func refuseOptions(cfg Config, o nats.Options) error {
	ownBackoff := cfg.MinBackoff != 0 || cfg.MaxBackoff != 0
	switch {
	case o.ReconnectToServerCB != nil:
		return fmt.Errorf("nats.ReconnectToServer: %w: use Config.Selector", errors.ErrUnsupported)
	case o.Timeout < 0:
		return fmt.Errorf("nats.Timeout: %w", nats.ErrBadTimeout)
	case o.Timeout != 0 && cfg.Timeout != 0 && o.Timeout != cfg.Timeout:
		return conflict("nats.Timeout", "Timeout")
	case o.NoRandomize && cfg.Selector != nil:
		return conflict("nats.DontRandomize", "Selector")
	case o.IgnoreDiscoveredServers && cfg.Gossip.Mode == infogossip.Equal:
		return conflict("nats.IgnoreDiscoveredServers", "Gossip.Mode")
	case ownBackoff && o.CustomReconnectDelayCB != nil:
		return conflict("nats.CustomReconnectDelay", "MinBackoff or MaxBackoff")
	case ownBackoff && setsWait(o):
		return conflict("nats.ReconnectWait or nats.ReconnectJitter", "MinBackoff or MaxBackoff")
	}
	return nil
}

func conflict(option, field string) error {
	return fmt.Errorf("%s conflicts with Config.%s: set only one", option, field)
}

func setsWait(o nats.Options) bool {
	return o.ReconnectWait != unset || o.ReconnectJitter != unset || o.ReconnectJitterTLS != unset
}

func engineOptions(cfg Config, o nats.Options) engine.Options {
	opts := engine.Options{Network: network(o), Backoff: o.CustomReconnectDelayCB}
	// A number of reconnects was chosen with nats.go's pause in mind.
	counted := o.MaxReconnect > 0 && cfg.MinBackoff == 0 && cfg.MaxBackoff == 0
	if opts.Backoff == nil && (setsWait(o) || counted) {
		orDefault := func(d, def time.Duration) time.Duration {
			if d == unset {
				return def
			}
			return d
		}
		wait, jitter := orDefault(o.ReconnectWait, nats.DefaultReconnectWait), orDefault(o.ReconnectJitter, nats.DefaultReconnectJitter)
		if dial.RequiresTLS(cfg.Defaults) {
			jitter = orDefault(o.ReconnectJitterTLS, nats.DefaultReconnectJitterTLS)
		}
		opts.Backoff = func(int) time.Duration { return wait + backoff.Within(jitter) }
	}
	return opts
}

func network(o nats.Options) dial.Network {
	n := dial.Network{NoLookup: o.SkipHostLookup}
	if o.Dialer != nil {
		n.Net = *o.Dialer
	}
	if o.AllowMultipathTCP != nil {
		n.Net.SetMultipathTCP(*o.AllowMultipathTCP)
	}

	switch dialer, plain := o.CustomDialer.(*net.Dialer); {
	case o.InProcessServer != nil:
		n.NoLookup = true
		n.Custom = func(context.Context, string) (net.Conn, error) { return o.InProcessServer.InProcessConn() }
	case plain:
		n.Net = *dialer // which can be interrupted
	case o.CustomDialer != nil:
		n.Custom = func(_ context.Context, addr string) (net.Conn, error) { return o.CustomDialer.Dial("tcp", addr) }
	}
	if d, ok := o.CustomDialer.(interface{ SkipTLSHandshake() bool }); ok {
		n.NoTLS = d.SkipTLSHandshake()
	}
	return n
}

// withoutAdopted clears the options that nats.go must not act on as well.
func withoutAdopted(o nats.Options) nats.Options {
	o.Url, o.InProcessServer = "", nil
	o.Secure, o.TLSHandshakeFirst, o.TLSConfig, o.TLSCertCB, o.RootCAsCB = false, false, nil, nil, nil
	o.User, o.Password, o.Token, o.Nkey = "", "", "", ""
	o.UserInfo, o.TokenHandler, o.UserJWT, o.SignatureCB = nil, nil, nil, nil
	o.Compression, o.ProxyPath, o.WebSocketConnectionHeaders, o.WebSocketConnectionHeadersHandler = false, "", nil, nil
	o.ReconnectWait, o.ReconnectJitter, o.ReconnectJitterTLS = 0, 0, 0
	return o
}
