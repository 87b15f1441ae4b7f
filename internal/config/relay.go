package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/text"
	"github.com/natscout/natscout/relay"
)

// Relay is the configuration of a relay.
type Relay struct {
	// Config lacks the backends of Sources.
	Config  relay.Config
	Sources []Source
}

// LoadRelay reads a file that holds one relay block. It dials nothing.
func LoadRelay(path string) (*Relay, error) {
	root, err := parse(path)
	if err != nil {
		return nil, err
	}
	var d decoder
	var r *Relay
	d.fields(root, fields{"relay": func(n *node) { r = d.relay(n) }})
	if r == nil {
		d.fail(root, `there is no "relay" block`)
	}
	if err := d.err(); err != nil {
		return nil, err
	}
	return r, nil
}

func (d *decoder) relay(n *node) *Relay {
	var u upstream
	r := new(Relay)
	c := &r.Config
	d.fields(n, d.upstreamFields(&u).with(fields{
		"listen": func(n *node) {
			if port, ok := n.value.(int64); ok {
				c.Listen = strconv.FormatInt(port, 10)
			} else {
				d.text(&c.Listen)(n)
			}
		},
		"leaf":                     d.flag(&c.Leaf),
		"local_token":              d.text(&c.Token),
		"pass_login":               d.flag(&c.PassLogin),
		"max_connections max_conn": d.count(&c.MaxConns),
		"handshake_timeout":        d.duration(&c.HandshakeTimeout),
	}))
	c.Upstream, r.Sources = d.upstream(n, &u, c.Leaf)
	var urls []string
	for _, s := range slices.Concat(u.urls, u.sources) {
		urls = append(urls, s.URL)
	}
	if err := PrepareRelay(c, urls, `"local_token"`); err != nil {
		d.fail(n, "%w", err)
	}
	return r
}

// PrepareRelay gives c the daemon's default address, and reports what would
// keep it from working. urls are those of its servers and sources, and
// tokenName is what the user calls c.Token.
func PrepareRelay(c *relay.Config, urls []string, tokenName string) (err error) {
	switch {
	case c.Listen == "" && c.Leaf:
		c.Listen = leafPort
	case c.Listen == "":
		c.Listen = "4222"
	}
	if c.Listen, err = ListenAddress(c.Listen); err != nil || c.Token != "" {
		return err
	}
	if _, loopback, _ := address.Listen(c.Listen); !loopback {
		return fmt.Errorf("listening on %s, which is not loopback, needs %s", text.Excerpt(c.Listen), tokenName)
	}
	lends := engine.HasLogin(c.Upstream)
	for _, url := range urls {
		a, err := address.Parse(url)
		lends = lends || err == nil && a.User != nil
	}
	if lends {
		return fmt.Errorf("lending a login needs %s, which local programs must then show", tokenName)
	}
	return nil
}

// ListenAddress completes host:port, :port or a lone port. Without a host it
// is on loopback.
func ListenAddress(s string) (string, error) {
	if !strings.Contains(s, ":") {
		s = ":" + s
	}
	s, _, err := address.Listen(s)
	if err == nil {
		_, err = strconv.ParseUint(s[strings.LastIndexByte(s, ':')+1:], 10, 16)
	}
	if err != nil {
		return "", errors.New("the address to listen on must be host:port, or a port")
	}
	return s, nil
}
