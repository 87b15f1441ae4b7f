package config

import (
	"context"
	"crypto/tls"
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/dial"
)

// settings are the keys that a remote, a relay and a profile share.
type settings struct {
	base  discovery.Settings
	login discovery.Login
	ws    discovery.WebSocket
	// longestTimeout is the longest of nats-server's timeouts for single stages.
	longestTimeout time.Duration
}

func (d *decoder) settingsFields(s *settings) fields {
	return fields{
		"user username":     d.text(&s.login.User),
		"password pass":     d.text(&s.login.Password),
		"token":             d.text(&s.login.Token),
		"credentials creds": func(n *node) { s.login.CredsFile = d.credentials(n) },
		"nkey seed":         func(n *node) { s.login.Seed = d.nativeEntry(n).Nkey },
		"tls":               func(n *node) { d.serverTLS(n, s) },
		"tls_name":          d.text(&s.base.TLSName),
		"proxy":             func(n *node) { d.proxy(n, s) },
		"ws_path":           d.text(&s.ws.Path),

		"ws_compression ws_compress websocket_compression websocket_compress": d.flag(&s.ws.Compression),
		"ws_no_masking websocket_no_masking":                                  d.flag(&s.ws.NoMasking),
	}
}

// finishSettings returns what was read from the block n.
func (d *decoder) finishSettings(n *node, s *settings) discovery.Settings {
	out, l := s.base, s.login
	if l.CredsFile != "" && l.Seed != "" {
		d.fail(n, `give "credentials" or "nkey", not both`)
	}
	if l.Password != "" && l.User == "" {
		d.fail(n, `"password" needs "user"`)
	}
	if l.User+l.Token+l.CredsFile+l.Seed != "" {
		out.Login = &l
	}
	if s.ws.Compression || s.ws.NoMasking || s.ws.Path != "" {
		out.WebSocket = &s.ws
	}
	if err := dial.CheckSettings(out); err != nil && len(d.errs) == 0 {
		d.fail(n, "%w", err)
	}
	return out
}

func (d *decoder) stageTimeout(s *settings) func(*node) {
	return func(n *node) {
		var v time.Duration
		d.duration(&v)(n)
		s.longestTimeout = max(s.longestTimeout, v)
	}
}

func (d *decoder) credentials(n *node) string {
	path := d.nativeEntry(n).Credentials
	if _, err := os.Stat(path); err != nil && path != "" {
		// The path is not shown: people paste the credentials themselves here.
		d.missing = append(d.missing, n.Errorf("%s must be the path of a file: %w", showKey(n.key), errors.Unwrap(err)))
	}
	return path
}

func (d *decoder) serverTLS(n *node, s *settings) {
	n = d.tls(n, s)
	s.base.TLSFirst = d.nativeEntry(n).TLSHandshakeFirst
	// The files are read for each attempt, so that certificates can rotate.
	s.base.GetTLS = func(context.Context, discovery.Server) (*tls.Config, error) {
		var again decoder
		cfg := again.nativeEntry(n).TLSConfig
		return cfg, again.err()
	}
}

// tls returns the part of the block n that is for nats-server to read.
func (d *decoder) tls(n *node, s *settings) *node {
	var kept block
	f := fields{}
	for name := range strings.FieldsSeq(tlsKeys) {
		f[name] = func(entry *node) { kept = append(kept, entry) }
	}
	d.fields(n, f.with(fields{"timeout": d.stageTimeout(s), "pinned_certs": d.nativeOnly, "ocsp_peer": d.nativeOnly}))
	return n.with(n.key, kept)
}

func (d *decoder) proxy(n *node, s *settings) {
	p := new(discovery.Proxy)
	d.fields(n, fields{
		"url":           d.text(&p.URL),
		"username user": d.text(&p.User),
		"password pass": d.text(&p.Password),
		"timeout":       d.stageTimeout(s),
		"tls":           func(n *node) { p.TLS = d.nativeEntry(d.tls(n, s)).TLSConfig },
	})
	if *p == (discovery.Proxy{}) {
		return
	}
	switch u, err := url.Parse(p.URL); {
	case err != nil || u.Host == "" || !slices.Contains([]string{"http", "https"}, u.Scheme):
		d.invalid(n, `needs a "url" such as "http://proxy:3128"`)
	case p.TLS != nil && u.Scheme != "https":
		d.invalid(n, `has "tls", which needs an https URL`)
	case (p.User == "") != (p.Password == ""):
		d.invalid(n, `needs both "username" and "password", or neither`)
	}
	s.base.Proxy = p
}
