package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

var pins = `pinned_certs: ["` + strings.Repeat("ab", 32) + `"]`

// stock returns a file's options after the checks of nats-server -t.
func stock(t *testing.T, path string) *server.Options {
	t.Helper()
	opts, err := server.ProcessConfigFile(path)
	require.NoError(t, err)
	require.NoError(t, validate(opts))
	return opts
}

func TestAcceptsWhatNATSServerAccepts(t *testing.T) {
	only := func(keys string) string { return "leaf { remotes [ {" + keys + "} ] }" }
	const hub = "nats://hub:7422"
	for _, c := range []struct {
		file    string
		relayed string // the hubs of the remotes that are not native
		native  bool
		warning string
	}{
		{file: "port: 4222"},
		{file: "leafnodes {}"},
		{file: "leafnodes { port: 7422, remotes: [] }"},
		{file: remote("disabled: true")},
		{file: remote("disabled: true, creds: missing.creds")},
		{file: remote("disabled: true, js_cluster_migrate: true")},
		{file: only("disabled: true")},

		{file: remote("creds: missing.creds"), relayed: hub, warning: `main.conf:4: "creds" must be the path of a file`},
		{file: remote(`urls: ["nats://b"]`), relayed: hub + " nats://b:7422"},
		{file: remote("") + `leafnodes { remotes [ {url: "nats://b"} ] }`, relayed: hub + " nats://b:7422"},
		{file: only(`url: "leafnodes://hub"`), relayed: hub},
		{file: only(`url: "NATS-Leafnode://hub:7422"`), relayed: hub},
		{file: only(`url: "nats://hub/leaf%2Fnode"`), relayed: hub},
		{file: only(`url: "tls://hub/a"`), relayed: "tls://hub:7422"},
		{file: remote("tls { connection_rate_limit: 5, verify_cert_and_check_known_urls: false, verify: optional }"), relayed: hub},
		{file: remote("tls { ocsp_peer: false }, jetstream_cluster_migrate: false"), relayed: hub},

		{file: remote("tls { " + pins + " }"), native: true, warning: `main.conf:4: "pinned_certs"`},
		{file: "leaf { tls { " + pins + ` }, remotes [ {url: "nats://hub"} ] }`, native: true, warning: `"pinned_certs"`},
		{file: remote("tls { ocsp_peer { verify: false } }"), native: true, warning: `"ocsp_peer"`},
		{file: remote("jetstream_cluster_migrate: true"), native: true, warning: `"jetstream_cluster_migrate"`},
		{file: remote(`js_cluster_migrate { leader_migrate_delay: "5s" }`), native: true, warning: `"js_cluster_migrate"`},
		{file: remote("isolate: true, isolate_leafnode_interest: true"), native: true, warning: "repeats"},
		{file: remote(`first_info_timeout: "48h"`), native: true, warning: "duration"},
		{file: remote(`dial_timeout: "-1s"`), native: true, warning: "duration"},
		{file: remote(`proxy { url: "http://proxy/path" }`), native: true, warning: "has a path"},
		{file: only(`url: "other://u:s3cr3t@hub"`), native: true, warning: "scheme"},
		{file: only(`url: "nats://hub?a=b"`), native: true, warning: "query"},
		{file: only("hub: true"), native: true, warning: "no servers are named"},
	} {
		t.Run(c.file, func(t *testing.T) {
			path := write(t, c.file)
			want := stock(t, path).LeafNode.Remotes
			l, err := LoadLeaf(path)
			require.NoError(t, err)
			require.NoError(t, l.Check())

			var hubs []string
			for _, r := range l.Remotes {
				for _, s := range listed(t, r.Upstream) {
					hubs = append(hubs, s.URL)
				}
			}
			assert.Equal(t, c.relayed, strings.Join(hubs, " "))
			warnings := errors.Join(l.Warnings...)
			if c.warning == "" {
				require.NoError(t, warnings)
			} else {
				require.ErrorContains(t, warnings, c.warning)
				assert.NotContains(t, strings.ReplaceAll(warnings.Error(), path, ""), "s3cr3t")
			}
			if !c.native {
				assert.Empty(t, l.Options.LeafNode.Remotes)
				return
			}
			require.ErrorContains(t, warnings, "stays native")
			require.NoError(t, validate(l.Options))
			assert.Equal(t, want, l.Options.LeafNode.Remotes)
		})
	}
}

func TestCompressionReadsAsInNATSServer(t *testing.T) {
	for _, value := range []string{
		`true`, `false`, `on`, `"Enabled"`, `"off"`, `disabled`, `accept`, `auto`, `s2_auto`, `fast`, `S2_Better`, `s2_best`,
		`{ mode: best }`, `{}`, `{ mode: s2_auto, rtt_thresholds: ["5ms", "0", "80ms"] }`, `{ rtts: ["1ms", "0"] }`,
	} {
		t.Run(value, func(t *testing.T) {
			path := write(t, remote("compression: "+value))
			want := stock(t, path).LeafNode.Remotes[0].Compression
			l, err := LoadLeaf(path)
			require.NoError(t, err)
			assert.Equal(t, want, l.Remotes[0].Compression)

			r, err := LoadRelay(write(t, "relay { url: a, leaf: true, compression: "+value+" }"))
			require.NoError(t, err)
			assert.Equal(t, want, server.CompressionOpts{Mode: r.Config.Compression, RTTThresholds: r.Config.CompressionThresholds})
		})
	}
	assert.Zero(t, load(t, remote("")).Remotes[0].Compression, "the relay supplies the default")
}

func TestAcceptsMoreThanNATSServer(t *testing.T) {
	ca := testbed.NewCA(t)
	l := load(t, remote(fmt.Sprintf(`nkey: "", creds: "", compression { mode: off }
		tls { CA: %q, ca_file: $CA, pinned_certs: false, timeout: "3S" }
		proxy { url: "https://proxy", user: u, pass: p, tls { ca_file: %[1]q, verify: true } }`, ca.File())))
	assert.Empty(t, l.Warnings)
	r := l.Remotes[0]
	assert.Equal(t, server.CompressionOff, r.Compression.Mode)
	assert.Equal(t, 3*time.Second, r.Upstream.Timeout)
	assert.Nil(t, r.Upstream.Defaults.Login)
	cfg, err := r.Upstream.Defaults.GetTLS(t.Context(), listed(t, r.Upstream)[0])
	require.NoError(t, err)
	require.NotNil(t, cfg.RootCAs)
	assert.True(t, cfg.RootCAs.Equal(r.Upstream.Defaults.Proxy.TLS.RootCAs))
}
