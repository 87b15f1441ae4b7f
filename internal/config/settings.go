package config

import (
	"context"
	"crypto/tls"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/dial"
)

// settings are the keys that a remote, a relay and a profile share.
type settings struct {
	base  discovery.Settings
	login discovery.Login
	ws    discovery.WebSocket
	// patience is the longest of nats-server's timeouts for single stages.
	patience time.Duration
}

func (d *decoder) settingsFields(s *settings) fields {
	return fields{
		"user username":     d.text(&s.login.User),
		"password pass":     d.text(&s.login.Password),
		"token":             d.text(&s.login.Token),
		"credentials creds": func(n *node) { s.login.CredsFile = d.credentials(n) },
		"nkey seed":         func(n *node) { s.login.Seed = d.seed(n) },
		"tls":               func(n *node) { d.serverTLS(n, s) },
		"tls_name":          d.text(&s.base.TLSName),
		"proxy":             func(n *node) { d.proxy(n, s) },
		"ws_path":           d.text(&s.ws.Path),

		"ws_compression ws_compress websocket_compression websocket_compress": d.flag(&s.ws.Compression),
		"ws_no_masking websocket_no_masking":                                  d.flag(&s.ws.NoMasking),
	}
}

// finish returns what was read from the block n.
func (d *decoder) finish(n *node, s *settings) discovery.Settings {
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
		s.patience = max(s.patience, v)
	}
}

// credentials expands variables and ~ in a path, as nats-server does.
func (d *decoder) credentials(n *node) string {
	var path string
	d.text(&path)(n)
	if path = os.ExpandEnv(path); path == "" {
		return ""
	}
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			d.invalid(n, "starts with ~, but %v", err)
		}
		path = filepath.Join(home, rest)
	}
	if _, err := os.Stat(path); err != nil {
		// The path is not shown: people paste the credentials themselves here.
		d.invalid(n, "must be the path of a file: %v", errors.Unwrap(err))
	}
	return path
}

func (d *decoder) seed(n *node) string {
	var seed string
	d.text(&seed)(n)
	if kind, _, err := nkeys.DecodeSeed([]byte(seed)); seed != "" && (err != nil || kind != nkeys.PrefixByteUser) {
		d.invalid(n, "must be a user's seed, which starts with SU")
	}
	return seed
}

func (d *decoder) serverTLS(n *node, s *settings) {
	remote := d.tls(n, s)
	if remote == nil {
		return
	}
	s.base.TLSFirst = remote.TLSHandshakeFirst
	// The files are read for each attempt, so that certificates can rotate.
	s.base.GetTLS = func(context.Context, discovery.Server) (*tls.Config, error) {
		var again decoder
		if remote := again.tls(n, new(settings)); remote != nil {
			return remote.TLSConfig, nil
		}
		return nil, again.err()
	}
}

// tls has nats-server read the block n as a remote's. It returns nil on error.
func (d *decoder) tls(n *node, s *settings) *server.RemoteLeafOpts {
	var own decoder
	var kept block
	keep := func(entry *node) { kept = append(kept, entry) }
	f := fields{
		"timeout":                         own.stageTimeout(s),
		"handshake_first first immediate": keep,
		"certs certificates":              keep,
		"pinned_certs":                    own.unsupported(`trust a private "ca_file" instead`),
		"ocsp_peer":                       own.unsupported("certificates are not checked by OCSP"),
	}
	for name := range strings.FieldsSeq(`ca_file cert_file key_file insecure verify verify_and_map min_version
		cipher_suites allow_insecure_cipher_suites curve_preferences
		cert_store cert_match cert_match_by cert_match_skip_invalid ca_certs_match`) {
		f[name] = keep
	}
	own.fields(n, f)
	wrap := func(key string, value any) *node { return &node{Place: n.Place, key: key, value: value} }
	remote := wrap("", block{wrap("tls", kept)})
	opts := own.options(wrap("", block{wrap("leaf", block{wrap("remotes", list{remote})})}))
	if d.errs = append(d.errs, own.errs...); len(own.errs) > 0 {
		return nil
	}
	return opts.LeafNode.Remotes[0]
}

func (d *decoder) proxy(n *node, s *settings) {
	p := new(discovery.Proxy)
	d.fields(n, fields{
		"url":           d.text(&p.URL),
		"username user": d.text(&p.User),
		"password pass": d.text(&p.Password),
		"timeout":       d.stageTimeout(s),
		"tls": func(n *node) {
			if remote := d.tls(n, s); remote != nil {
				p.TLS = remote.TLSConfig
			}
		},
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
