package config

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
)

// write saves main.conf, and more files as pairs of name and content.
func write(t *testing.T, main string, more ...string) string {
	t.Helper()
	dir := t.TempDir()
	for files := append([]string{"main.conf", main}, more...); len(files) > 0; files = files[2:] {
		require.NoError(t, os.WriteFile(filepath.Join(dir, files[0]), []byte(files[1]), 0o600))
	}
	return filepath.Join(dir, "main.conf")
}

func remote(keys string) string {
	return "leaf {\nremotes [\n{url: \"nats://hub\"\n" + keys + "\n}]}\n"
}

func load(t *testing.T, main string, more ...string) *Leaf {
	t.Helper()
	l, err := LoadLeaf(write(t, main, more...))
	require.NoError(t, err)
	return l
}

func listed(t *testing.T, cfg failover.Config) (servers []discovery.Server) {
	t.Helper()
	require.NoError(t, cfg.Backends[0].Watch(t.Context(), func(s []discovery.Server) { servers = s }))
	return servers
}

func orZero[T any](p *T) T {
	if p == nil {
		p = new(T)
	}
	return *p
}

func TestRemotesReadAsInNATSServer(t *testing.T) {
	ca := testbed.NewCA(t)
	cert, key := ca.IssueFiles()
	user, err := nkeys.CreateUser()
	require.NoError(t, err)
	seed, err := user.Seed()
	require.NoError(t, err)
	t.Setenv("HOME", filepath.Dir(cert))

	for i, keys := range []string{
		`ws_compression: true, ws_no_masking: true`,
		`websocket_compress: yes, WEBSOCKET_NO_MASKING: on, compression: off, js_cluster_migrate: false`,
		`account: A, hub: true, deny_imports: ["a.>", b], deny_exports: "c.*", isolate: true`,
		`local: A, deny_import: a, deny_export: [b], request_isolation: true, compression { mode: "off" }`,
		`no_randomize: true, ignore_discovered_servers: true`,
		`creds: "~/` + filepath.Base(cert) + `"`,
		`credentials: "$HOME/` + filepath.Base(cert) + `"`,
		`seed: ` + string(seed),
		`proxy { url: "http://proxy:3128", username: u, password: p, timeout: "1s" }`,
		`tls {}`,
		`tls { handshake_first: auto, curve_preferences: [X25519, CurveP384] }`,
		`tls { immediate: "300ms", cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256] }`,
		`tls { first: "Off", cipher_suites: [TLS_RSA_WITH_RC4_128_SHA], allow_insecure_cipher_suites: true }`,
		fmt.Sprintf(`tls { certs: [{cert_file: %q, key_file: %q}] }`, cert, key),
		`tls { insecure: true, first: true, min_version: "1.3", timeout: 1.5 }`,
		fmt.Sprintf(`dir: %q, tls { ca_file: $dir, cert_file: %q, key_file: %q, verify: true }`, ca.File(), cert, key),
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			path := write(t, "accounts { A {} }\n"+remote(keys))
			opts, err := server.ProcessConfigFile(path)
			require.NoError(t, err)
			l, err := LoadLeaf(path)
			require.NoError(t, err)
			require.NoError(t, l.Check())
			assert.Empty(t, l.Options.LeafNode.Remotes)

			want, got := opts.LeafNode.Remotes[0], l.Remotes[0]
			s := got.Upstream.Defaults
			ws, login, proxy := orZero(s.WebSocket), orZero(s.Login), orZero(s.Proxy)
			assert.Equal(t,
				[]any{want.LocalAccount, want.Hub, want.DenyImports, want.DenyExports, want.LocalIsolation, want.RequestIsolation},
				[]any{got.LocalAccount, got.Hub, got.DenyImports, got.DenyExports, got.LocalIsolation, got.RequestIsolation})
			assert.Equal(t,
				[]any{want.Websocket.Compression, want.Websocket.NoMasking, want.Credentials, want.Nkey, want.TLSHandshakeFirst},
				[]any{ws.Compression, ws.NoMasking, login.CredsFile, login.Seed, s.TLSFirst})
			assert.Equal(t,
				[]any{want.Proxy.URL, want.Proxy.Username, want.Proxy.Password, want.NoRandomize, want.IgnoreDiscoveredServers},
				[]any{proxy.URL, proxy.User, proxy.Password, got.Upstream.Selector != nil, got.Upstream.Gossip.Mode == infogossip.Off})
			require.Equal(t, want.TLSConfig != nil, s.GetTLS != nil)
			if w := want.TLSConfig; w != nil {
				g, err := s.GetTLS(context.Background(), discovery.Server{})
				require.NoError(t, err)
				assert.Equal(t, []any{w.InsecureSkipVerify, w.MinVersion, w.Certificates}, []any{g.InsecureSkipVerify, g.MinVersion, g.Certificates})
				assert.True(t, w.RootCAs.Equal(g.RootCAs))
				if strings.Contains(keys, "cipher_suites") {
					assert.Equal(t, w.CipherSuites, g.CipherSuites)
				}
				if strings.Contains(keys, "curve_preferences") {
					assert.Equal(t, w.CurvePreferences, g.CurvePreferences)
				}
			}
		})
	}
}

func TestServerPartReadsAsInNATSServer(t *testing.T) {
	t.Setenv("TAG", `"b c"`)
	path := write(t, `
		include more.conf
		port: 4333
		server_name: 'a"b\c'
		server_tags: [a, $TAG]
		max_payload: 2MB
		server_metadata { "odd key": "line\nbreak é", empty: "", dollar: "$port", number: "12" }
		authorization { timeout: 2.0 }
		accounts {
		  PERMS = { publish: "a.>" }
		  A { users [ {user: u, password: $2a$11$abc, permissions: $PERMS} ] }
		}
		http_port: $port
		leafnodes { port: 7433, reconnect: $WAIT, remotes [ {url: $HUB} ] }`,
		"more.conf", "HUB: \"nats://hub\"\nWAIT: \"3s\"\n")
	want, err := server.ProcessConfigFile(path)
	require.NoError(t, err)
	l, err := LoadLeaf(path)
	require.NoError(t, err)
	view := func(o *server.Options) []any {
		return []any{
			o.Port, o.HTTPPort, o.ServerName, o.Tags, o.MaxPayload, o.Metadata, o.AuthTimeout, len(o.Accounts),
			o.Users[0].Password, o.Users[0].Permissions, o.LeafNode.Port, o.LeafNode.ReconnectInterval,
		}
	}
	assert.Equal(t, view(want), view(l.Options))
}

func TestURLs(t *testing.T) {
	l := load(t, `leaf { remotes [
		{urls: ["nats-leaf://a", "ws://u:p@b/x?k=v", "tls://tok@[::1]", "d:1"], sources: ["nats://e", "dns://f:1"]}
		{url: "nats://off", disabled: true}
	] }`)
	require.Len(t, l.Remotes, 1)
	var got []string
	for _, s := range listed(t, l.Remotes[0].Upstream) {
		got = append(got, s.URL+" "+s.Settings.Login.User+s.Settings.Login.Password+s.Settings.Login.Token)
	}
	assert.Equal(t, []string{"tls://a:7422 up", "wss://b:7422/x?k=v up", "tls://[::1]:7422 tok", "tls://d:1 up"}, got)
	assert.Equal(t, "nats://e:7422", l.Remotes[0].Sources[0].URL)
	assert.Equal(t, "dns://f:1", l.Remotes[0].Sources[1].URL)
}

func TestTimingAndProfiles(t *testing.T) {
	got := load(t, remote(`first_info_timeout: "9s", dial_timeout: 3, stagger: 50ms, cooldown: 0, dead_after: 1.5
		max_parallel: 2, gossip: Equal, selector: nearest, profiles { Far { token: t } }`)).Remotes[0].Upstream
	assert.NotNil(t, got.Selector)
	got.Backends, got.Selector = nil, nil
	assert.Equal(t, failover.Config{
		Timeout: 9 * time.Second, Stagger: 50 * time.Millisecond, DeadAfter: 1500 * time.Millisecond,
		MaxParallel: 2, ProbeEvery: 30 * time.Second, Gossip: infogossip.Policy{Mode: infogossip.Equal},
		Profiles: map[string]discovery.Settings{"Far": {Login: &discovery.Login{Token: "t"}}},
	}, got)
}

func TestFailoverWindowKey(t *testing.T) {
	r, err := LoadRelay(write(t, `relay { url: a, failover_window: "750ms" }`))
	require.NoError(t, err)
	assert.Equal(t, 750*time.Millisecond, r.Config.Upstream.FailoverWindow)
	assert.Equal(t, 3*time.Second, load(t, remote("failover_window: 3")).Remotes[0].Upstream.FailoverWindow)

	_, err = LoadLeaf(write(t, remote(`failover_window: "-1s"`)))
	assert.ErrorContains(t, err, `main.conf:4: "failover_window" must be a duration`)
}

func TestHealthKeys(t *testing.T) {
	for keys, want := range map[string][]string{
		``: nil, `health: ""`: nil, `health: []`: nil,
		`HEALTH: Majority`: {"majority"},
		`health: [JetStream, " majority", jetstream]`: {"jetstream", "majority"},
	} {
		r, err := LoadRelay(write(t, "relay { url: a, health_every: 3\n"+keys+"\n}"))
		require.NoError(t, err, keys)
		var got []string
		for _, check := range r.Config.Upstream.Health {
			got = append(got, check.Name)
		}
		assert.Equal(t, want, got, keys)
		assert.Equal(t, 3*time.Second, r.Config.Upstream.HealthEvery)
	}
	for keys, want := range map[string]string{
		"health: [majority,\nquorum]":  `main.conf:3: "health" must be one of jetstream, majority`,
		"health: true":                 `main.conf:2: "health" must be one of`,
		"health_every: soon":           `main.conf:2: "health_every" must be a duration`,
		"health: majority, leaf: true": `main.conf:1: health checks do not apply to leaf nodes`,
		"health_every: 1, leaf: true":  `main.conf:1: health checks do not apply to leaf nodes`,
	} {
		_, err := LoadRelay(write(t, "relay { url: a\n"+keys+"\n}"))
		require.ErrorContains(t, err, want)
	}
}

func TestErrors(t *testing.T) {
	const secret, source = "s3cr3t", `sources: "dns://hub:1", `
	ok := remote("")
	for _, c := range []struct{ file, want string }{
		{remote("ws_compressoin: true"), `main.conf:4: unknown key "ws_compressoin"; the nearest valid one is "ws_compression"`},
		{remote("tls {\ncafile: x }"), `main.conf:5: unknown key "cafile"; the nearest valid one is "ca_file"`},
		{remote("profiles { a { sources: x } }"), `main.conf:4: unknown key "sources"`},
		{"\nprot: 1\n" + ok, `main.conf:2: nats-server says of "prot": unknown field "prot"`},
		{"leaf { remote [] }", `main.conf:1: nats-server says of "remote": unknown field`},
		{"jetstream {\n\ndomian: a }\n" + ok, `main.conf:3: nats-server says of "domian": unknown field`},
		{"include bad.conf\n" + ok, `bad.conf:2: nats-server says of "debgu": unknown field`},
		{"include missing.conf\n" + ok, `missing.conf: no such file`},
		{"include main.conf\n" + ok, `main.conf:1: includes are nested`},
		{"include bom.conf\n" + ok, `bom.conf:1: save an included file as UTF-8`},
		{"port: x\n" + ok, `main.conf:1: nats-server says of "port": interface conversion: interface {} is string, not int64`},
		{remote("compression: zip"), `main.conf:4: "compression": the mode "zip" is not off`},
		{remote(`compression { rtt_thresholds: ["9ms", "1ms"] }`), `main.conf:4: "compression": the thresholds [9ms 1ms] are not in ascending order`},
		{remote("compression { mdoe: best }"), `main.conf:4: unknown key "mdoe"; the nearest valid one is "mode"`},
		{remote(source + "jetstream_cluster_migrate: true"), `main.conf:4: "jetstream_cluster_migrate" is for native remotes`},
		{remote(source + "tls { ocsp_peer: true }"), `main.conf:4: "ocsp_peer" is for native remotes`},
		{remote(source + "tls { " + pins + " }"), `main.conf:4: "pinned_certs" is for native remotes`},
		{"leaf { tls { " + pins + " }\nremotes [ {" + source + "} ] }", `main.conf:2: "pinned_certs" is for native remotes`},
		{remote("tls { verify_cert_and_check_known_urls: true }"), `main.conf:4: "verify_cert_and_check_known_urls" is not for the side that dials`},
		{remote("tls { ca_file: missing.pem }"), `main.conf:4: open missing.pem`},
		{remote(`tls { min_version: "1.1" }`), `main.conf:4: "min_version" must be one of "1.2", "1.3"`},
		{remote("tls { cipher_suites: [TLS_RSA_WITH_RC4_128_SHA] }"), `main.conf:4: "cipher_suites" must be one of`},
		{remote("tls { curve_preferences: [P256] }"), `main.conf:4: "curve_preferences" must be one of`},
		{remote("tls { first: soon }"), `main.conf:4: "first" must be true or false`},
		{remote("tls { cert_store: shelf }"), `main.conf:4: "cert_store" is not valid`},
		{remote("tls { cert_file: a, certs: [{cert_file: b, key_file: c}] }"), `main.conf:4: give "cert_file" or "certs"`},
		{remote(`tls { certs: [{cert_file: ".", key_file: "."}] }`), `main.conf:4: read .: is a directory`},
		{"\"" + secret + "!\": 1\n" + ok, `main.conf:1: nats-server says of (not shown): unknown field (not shown)`},
		{remote("user: a, USERNAME: b"), `main.conf:4: "user" repeats "USERNAME"`},
		{remote("health: majority"), `main.conf:4: "health" is for a relay of clients`},
		{remote(source + "Health_Every: 1"), `main.conf:4: "Health_Every" is for a relay of clients`},
		{remote("timeout: 5m"), `main.conf:4: "timeout" must be a duration`},
		{remote("selector: best"), `main.conf:4: "selector" must be one of`},
		{remote("selector: random, no_randomize: true"), `contradicts`},
		{remote("deny_imports: 'a..b'"), `main.conf:4: "deny_imports" has "a..b", which is not a valid subject`},
		{"accounts { APP {} }\n" + remote("account: app"), `main.conf:5: there is no account "app"; the nearest is "APP"`},
		{"# nothing\n", `main.conf: the file is empty`},
		{"leaf { remotes [ {selector: random} ] }", `main.conf:1: no servers are named`},
		{"leaf { remotes: {url: a} }", `main.conf:1: nats-server says of "remotes": Expected remotes field to be an array`},
		{"a: 1\nleaf { remotes [", `main.conf:2: syntax error`},
		{ok + strings.Repeat("#", MaxSize), `over the limit of 4 MiB`},
		{"a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), `too deeply nested`},
		{remote("nkey: " + secret), `main.conf:4: "nkey" must be a user's seed`},
		{remote(source + "credentials: " + secret), `main.conf:4: "credentials" must be the path of a file`},
		{remote("password: $" + secret), `main.conf:4: the variable can not be found`},
		{remote("password: $HUB_PASSWORD"), `main.conf:4: $HUB_PASSWORD can not be found`},
		{remote(`proxy { url: "http://u:` + secret + `@p:x" }`), `main.conf:4: "proxy" needs a "url"`},
		{`leaf { remotes [ {url: "nats://u:` + secret + `@hub:x"} ] }`, `main.conf:1: `},
		{`cluster { routes: ["nats://u:` + secret + `@r:x"] }` + "\n" + ok, `main.conf:1: nats-server says of "routes": error parsing route url`},
		{`authorization { users: ["u:` + secret + `"] }` + "\n" + ok, `main.conf:1: nats-server says of "users": Expected user entry`},
		{remote("\"a\x1b[2J\": 1"), `main.conf:4: unknown key (not shown)`},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := LoadLeaf(write(t, c.file, "bad.conf", "\ndebgu: true\n", "bom.conf", "\ufeffport: 1\n"))
			require.ErrorContains(t, err, c.want)
			assert.NotContains(t, strings.ReplaceAll(err.Error(), t.Name(), ""), secret)
		})
	}
}

func TestAVariableThatNeedsQuotesSaysWhereTheyGo(t *testing.T) {
	file := write(t, remote("password: $HUB_PASSWORD"))
	for _, value := range []string{"123456", "hunter2 b", "hunter2;b"} {
		t.Setenv("HUB_PASSWORD", value)
		_, err := LoadLeaf(file)
		require.ErrorContains(t, err, "main.conf:4: ")
		assert.Regexp(t, "quotes.* inside it", err.Error())
		assert.NotContains(t, err.Error(), value)
	}
}

func TestCheckFindsConflicts(t *testing.T) {
	assert.ErrorContains(t, load(t, "max_payload: 2MB, max_pending: 1MB\n"+remote("")).Check(), "max_pending")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := "# edge\ninclude port.conf\n" + remote("hub: true")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, file := range map[string]string{
		"BOM":    "\ufeff" + clean,
		"CRLF":   strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16": utf16,
		"case":   strings.NewReplacer("leaf", "LeafNodes", "remotes", "REMOTES", "hub: true", "Hub: TRUE", "nats:", "NATS:").Replace(clean),
	} {
		t.Run(name, func(t *testing.T) {
			l := load(t, file, "port.conf", "port: 4333\r\n")
			assert.Equal(t, 4333, l.Options.Port)
			assert.True(t, l.Remotes[0].Hub)
			assert.Equal(t, "nats://hub:7422", listed(t, l.Remotes[0].Upstream)[0].URL)
		})
	}
}

func TestIDsFollowWhatARemoteSays(t *testing.T) {
	id := func(file string) string { return load(t, file).Remotes[0].ID }
	first := id(remote("hub: true, token: a"))
	assert.Equal(t, first, id("debug: true\n"+remote("token: a\n\nhub: true # a comment")))
	assert.NotEqual(t, first, id(remote("hub: true, token: b")))
	twice := load(t, "leaf { remotes [ {url: a}, {url: a} ] }").Remotes
	assert.NotEqual(t, twice[0].ID, twice[1].ID)
}

func TestRelay(t *testing.T) {
	r, err := LoadRelay(write(t, `relay { url: a, leaf: true, local_token: t, pass_login: true, max_conn: 3, handshake_timeout: "1s" }`))
	require.NoError(t, err)
	c := r.Config
	assert.Equal(t, []any{"127.0.0.1:7422", "t", true, 3, time.Second}, []any{c.Listen, c.Token, c.PassLogin, c.MaxConns, c.HandshakeTimeout})
	assert.Equal(t, "nats://a:7422", listed(t, c.Upstream)[0].URL)

	for file, want := range map[string]string{
		`relay { url: a, listen: "0.0.0.0:1" }`:            `not loopback, needs "local_token"`,
		`relay { url: a, token: t }`:                       `lending a login needs "local_token"`,
		`relay { url: "nats://u:p@a" }`:                    `needs "local_token"`,
		`relay { url: a, listen: 70000 }`:                  `must be host:port`,
		`relay { url: a, account: A }`:                     `unknown key "account"`,
		`relay { url: a, compression: on }`:                `"compression" needs "leaf: true"`,
		`relay { url: a, local_token: t, creds: missing }`: `"creds" must be the path of a file`,
		`rleay { url: a }`:                                 `the nearest valid one is "relay"`,
	} {
		_, err := LoadRelay(write(t, file))
		assert.ErrorContains(t, err, want, file)
	}
}
