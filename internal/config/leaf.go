package config

import (
	"bytes"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/leaf"
)

// Leaf is the configuration of a leaf node.
type Leaf struct {
	// Options are the embedded server's. They have no remotes.
	Options *server.Options
	// Remotes leaves out the disabled ones, and is never empty.
	Remotes []Remote
	// Warnings are what nats-server would log about the file.
	Warnings []error

	root    *node // without the remotes
	remotes []byte
}

// Remote is one entry of the remotes list.
type Remote struct {
	// Remote lacks the backends of Sources.
	leaf.Remote
	Sources []Source
}

// LoadLeaf reads a nats-server configuration with at least one remote. It dials
// nothing.
func LoadLeaf(path string) (*Leaf, error) {
	root, err := parse(path)
	if err != nil {
		return nil, err
	}
	var d decoder
	remotes := d.takeRemotes(root)
	l := &Leaf{Options: d.options(root), root: root, remotes: render(&node{value: block{remotes}}).text}
	items, ok := remotes.value.(list)
	if !ok {
		d.invalid(remotes, "must be a list in [ ]")
	}
	for _, n := range items {
		if r, enabled := d.remote(n, l.Options); enabled {
			l.Remotes = append(l.Remotes, r)
		}
	}
	if len(l.Options.LeafNode.TLSPinnedCerts) > 0 {
		d.fail(remotes, `"pinned_certs" in the leaf block's "tls" is not supported: it would not be applied to hubs`)
	}
	if len(l.Remotes) == 0 && len(d.errs) == 0 {
		d.fail(remotes, `there is no enabled remote: add leaf { remotes [ {url: "nats://hub:7422"} ] }`)
	}
	if err := d.err(); err != nil {
		return nil, err
	}
	l.Warnings = d.warnings
	return l, nil
}

// SameRemotes reports whether both files say the same about their remotes.
func (l *Leaf) SameRemotes(other *Leaf) bool {
	return bytes.Equal(l.remotes, other.remotes) && l.Options.LeafNode.DialTimeout == other.Options.LeafNode.DialTimeout
}

// Check reports what nats-server finds only as it builds a server, such as
// options that contradict each other. It neither listens nor dials, and so
// leaves out a server with an account resolver.
func (l *Leaf) Check() error {
	opts := new(decoder).options(l.root)
	if opts.AccountResolver != nil {
		return nil
	}
	opts.NoLog, opts.NoSigs = true, true
	s, err := server.NewServer(opts)
	if err != nil {
		return l.Scrub(err)
	}
	s.Shutdown()
	return nil
}

// Scrub restates an error of nats-server's about Options, without the file's
// secrets and the values that a refused reload would print.
func (l *Leaf) Scrub(err error) error {
	msg, _, _ := strings.Cut(err.Error(), ": old=")
	return l.root.Errorf("%s", render(l.root).scrub(msg))
}

// takeRemotes returns the remotes, and leaves an empty list in their place.
func (d *decoder) takeRemotes(root *node) *node {
	none := &node{Place: root.Place, key: "remotes", value: list{}}
	taken := none
	for _, top := range root.children() {
		if !top.is("leaf", "leafnodes") {
			continue
		}
		for _, n := range top.children() {
			if !n.is("remotes") {
				continue
			}
			if taken != none {
				d.invalid(n, "repeats the one at %s", taken.Place)
			}
			taken, n.value = &node{Place: n.Place, key: n.key, value: n.value}, list{}
		}
	}
	return taken
}

func (d *decoder) remote(n *node, opts *server.Options) (r Remote, enabled bool) {
	var disabled bool
	var u upstream
	u.patience = opts.LeafNode.DialTimeout
	account := n
	d.fields(n, d.upstreamFields(&u).with(fields{
		"account local": func(n *node) {
			account = n
			d.text(&r.LocalAccount)(n)
		},
		"hub":                               d.flag(&r.Hub),
		"deny_imports deny_import":          d.subjects(&r.DenyImports),
		"deny_exports deny_export":          d.subjects(&r.DenyExports),
		"isolate isolate_leafnode_interest": d.flag(&r.LocalIsolation),
		"request_isolation":                 d.flag(&r.RequestIsolation),
		"disabled":                          d.flag(&disabled),
		"compression":                       d.compression,

		"jetstream_cluster_migrate js_cluster_migrate": d.unsupported("nats-server does not see a dial of a hub fail"),
	}))
	r.Upstream, r.Sources = d.upstream(n, &u, true)
	if len(d.errs) == 0 {
		d.checkAccount(account, r.LocalAccount, opts)
	}
	return r, !disabled
}

func (d *decoder) checkAccount(n *node, name string, opts *server.Options) {
	if len(opts.TrustedOperators) > 0 {
		if name == "" {
			d.fail(n, `with an operator, a remote needs an "account"`)
		}
		return
	}
	names := []string{server.DEFAULT_GLOBAL_ACCOUNT, server.DEFAULT_SYSTEM_ACCOUNT}
	for _, a := range opts.Accounts {
		names = append(names, a.Name)
	}
	if name != "" && !slices.Contains(names, name) {
		d.fail(n, "there is no account %s; the nearest is %q", showKey(name), nearest(name[:min(len(name), 64)], names))
	}
}

func (d *decoder) subjects(to *[]string) func(*node) {
	return d.each(func(n *node, subject string) {
		if !server.IsValidSubject(subject) {
			d.invalid(n, "has %q, which is not a subject", subject)
		}
		*to = append(*to, subject)
	})
}

// compression accepts nats-server's ways to switch S2 off.
func (d *decoder) compression(n *node) {
	mode := n.value
	if b, ok := mode.(block); ok && len(b) == 1 && b[0].is("mode") {
		mode = b[0].value
	}
	if s, _ := mode.(string); mode != false && !slices.Contains([]string{"off", "disabled", "false"}, strings.ToLower(s)) {
		d.invalid(n, `is not supported: S2 is always off; use "ws_compression" with a ws or wss hub`)
	}
}
