package relay

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/compression"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/text"
)

// Config describes a relay. The zero value of every field is its default.
type Config struct {
	// Upstream says where the servers come from and how to reach them.
	// GiveUpAfter is refused, and for leaf nodes so are Seamless, Rebalance and Health.
	// A client is never told of a move, so Seamless changes nothing for it.
	Upstream failover.Config
	// Listen is the local address. The default is a free port on 127.0.0.1,
	// and an empty host means 127.0.0.1 too. Any but a loopback address needs
	// a Token.
	Listen string
	// TLS, if set, makes local sides use TLS, which starts after the INFO as with
	// nats-server. TLSFirst starts it before the INFO.
	TLS      *tls.Config `json:"-"`
	TLSFirst bool
	// Leaf says that leaf nodes connect, not clients. Upstream then lists the
	// hubs' leaf node or WebSocket ports.
	Leaf bool
	// Compression is the S2 mode of a leaf node's TCP and TLS links, by the names
	// that nats-server has for them. The default is its default, "s2_auto".
	Compression string
	// CompressionThresholds are the round trips at which "s2_auto" takes each next
	// level, as nats-server's rtt_thresholds.
	CompressionThresholds []time.Duration

	// Token is what a local side must show, as its token, password or
	// user name, to borrow the logins and client certificates in Upstream.
	// Without a Token nothing is lent, and each local side's own login is sent.
	Token string `json:"-"`
	// PassLogin admits a local side that does not show the Token, and sends
	// its own login to whichever server is chosen.
	PassLogin bool

	// MaxConns caps the local connections. The default is 1,024.
	MaxConns int
	// HandshakeTimeout is how long a local connection may take to get an
	// upstream, its own login included. The default is 10s.
	HandshakeTimeout time.Duration
}

// Format prints the Config without its secrets, whatever the verb.
func (c Config) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "relay.Config{Listen:%q Leaf:%t Token:%t PassLogin:%t}", c.Listen, c.Leaf, c.Token != "", c.PassLogin)
}

// prepared checks c, and returns it with its defaults.
func (c Config) prepared() (Config, error) {
	listen, loopback, err := address.Listen(cmp.Or(c.Listen, ":0"))
	if err != nil {
		return c, fmt.Errorf(`Config.Listen "%s" is not a host and a port`, text.Excerpt(c.Listen))
	}
	c.Listen = listen

	switch {
	case c.Token == "" && !loopback:
		return c, fmt.Errorf(`listening on "%s", which is not loopback, needs Config.Token`, text.Excerpt(c.Listen))
	case c.Token == "" && engine.HasLogin(c.Upstream):
		return c, errors.New("lending the login in Config.Upstream needs Config.Token")
	case c.MaxConns < 0:
		return c, errors.New("Config.MaxConns is negative")
	case c.HandshakeTimeout < 0:
		return c, errors.New("Config.HandshakeTimeout is negative")
	case c.Upstream.GiveUpAfter != 0:
		return c, errors.New("Upstream.GiveUpAfter does not apply to a relay or a leaf node: the local side decides when to give up")
	case c.Leaf && (c.Upstream.Seamless || c.Upstream.Rebalance != 0):
		return c, errors.New("Upstream.Seamless and Rebalance do not apply to a leaf node, which moves by reconnecting")
	case c.Leaf && len(c.Upstream.Health) > 0:
		return c, errors.New("Upstream.Health does not apply to a leaf node, whose link carries no requests of natscout's")
	case c.TLS == nil && c.TLSFirst:
		return c, errors.New("Config.TLSFirst needs Config.TLS")
	case c.TLS != nil && len(c.TLS.Certificates) == 0 && c.TLS.GetCertificate == nil && c.TLS.GetConfigForClient == nil:
		return c, errors.New("Config.TLS has no certificate")
	}
	c.Upstream.Seamless = !c.Leaf
	c.MaxConns = cmp.Or(c.MaxConns, 1024)
	c.HandshakeTimeout = cmp.Or(c.HandshakeTimeout, 10*time.Second)
	return c, nil
}

// compression returns that of the upstream links, which is nil for clients.
func (c *Config) compression() (dial.Compression, error) {
	if !c.Leaf {
		if c.Compression != "" || len(c.CompressionThresholds) > 0 {
			return nil, errors.New("Config.Compression needs Config.Leaf: a client can compress only over WebSocket")
		}
		return nil, nil //nolint:nilnil // no compression
	}
	compress, err := compression.New(c.Compression, c.CompressionThresholds)
	if err != nil {
		return nil, fmt.Errorf("Config.Compression: %w", err)
	}
	return compress, nil
}
