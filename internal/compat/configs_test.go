package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

// verdict is the answer of --check, which dials nothing.
type verdict struct {
	Exit     int
	Summary  string `json:",omitempty"`
	Warnings int    `json:",omitempty"`
}

// checkAll checks each file, beside the files that it may name.
func checkAll(t *testing.T, daemon string, files map[string]string) map[string]verdict {
	dir, ca := t.TempDir(), testbed.NewCA(t)
	cert, key := ca.IssueFiles()
	for name, content := range map[string]string{
		"ca.pem": read(t, ca.File()), "cert.pem": read(t, cert), "key.pem": read(t, key), "user.creds": "",
		"more.conf": "HUB: \"nats://hub\"\nWAIT: \"3s\"\n", "port.conf": "port: 4333\r\n",
	} {
		write(t, dir, name, content)
	}
	got := map[string]verdict{}
	for name, content := range files {
		write(t, dir, "main.conf", content)
		var answer struct {
			Valid    bool
			Summary  string
			Warnings []string
		}
		exit := runJSON(t, natscout(t, dir, daemon, "--config", "main.conf", "--check", "--json"), &answer)
		require.Equal(t, exit == 0, answer.Valid, name)
		got[name] = verdict{exit, answer.Summary, len(answer.Warnings)}
	}
	return got
}

func remote(keys string) string {
	return "accounts { A {} }\nleaf {\nremotes [\n{url: \"nats://hub\"\n" + keys + "\n}]}\n"
}

// The files are those of the release's manual and tests.
func TestLeafFiles(t *testing.T) {
	t.Parallel()
	user, err := nkeys.CreateUser()
	require.NoError(t, err)
	seed, err := user.Seed()
	require.NoError(t, err)
	clean := "# edge\ninclude port.conf\n" + remote("hub: true")
	files := map[string]string{
		"the manual's":       read(t, "testdata/files/leaf.conf"),
		"the manual's stock": read(t, "testdata/files/stock.conf"),
		"seed":               remote("seed: " + string(seed)),
		"BOM":                "\ufeff" + clean,
		"CRLF":               strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":             inUTF16(t, unicode.LittleEndian, unicode.UseBOM, clean),
		"capitals":           strings.NewReplacer("leaf", "LeafNodes", "remotes", "REMOTES", "hub: true", "Hub: TRUE", "nats:", "NATS:").Replace(clean),
		"server options": `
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
		"URLs": `leaf { remotes [
			{urls: ["nats-leaf://a", "ws://u:p@b/x?k=v", "tls://tok@[::1]", "d:1"], sources: ["nats://e", "dns://f:1"]}
			{url: "nats://off", disabled: true}
		] }`,
		"a warning":  "ping_interval: 5\n" + remote(""),
		"a conflict": "max_payload: 2MB, max_pending: 1MB\n" + remote(""),
		"no servers": "leaf { remotes [ {hub: true} ] }",
		"empty":      "",
	}
	for _, keys := range []string{
		`ws_compression: true, ws_no_masking: true`,
		`websocket_compress: yes, WEBSOCKET_NO_MASKING: on, compression: off, js_cluster_migrate: false`,
		`account: A, hub: true, deny_imports: ["a.>", b], deny_exports: "c.*", isolate: true`,
		`local: A, deny_import: a, deny_export: [b], request_isolation: true, compression { mode: "off" }`,
		`no_randomize: true, ignore_discovered_servers: true`,
		`creds: "~/user.creds"`,
		`credentials: "$HOME/user.creds"`,
		`proxy { url: "http://proxy:3128", username: u, password: p, timeout: "1s" }`,
		`tls {}`,
		`tls { insecure: true, first: true, min_version: "1.3", timeout: 1.5 }`,
		`dir: "ca.pem", tls { ca_file: $dir, cert_file: "cert.pem", key_file: "key.pem", verify: true }`,
		`first_info_timeout: "9s", dial_timeout: 3, stagger: 50ms, cooldown: 0, dead_after: 1.5`,
		`max_parallel: 2, gossip: Equal, selector: nearest, profiles { Far { token: t } }`,
		// The release refused these.
		`ws_compressoin: true`, `timeout: 5m`, `selector: best`, `selector: random, no_randomize: true`, `account: a`,
		`tls { ca_file: missing.pem }`, `password: $UNSET`,
		`compression: s2_auto`, `jetstream_cluster_migrate: true`, `disabled: true`, `URLS: [b]`, `credentials: missing`,
	} {
		files[keys] = remote(keys)
	}
	const links = "a leaf node that links "
	compare(t, checkAll(t, "leaf", files), map[string]verdict{
		// The release refused these.
		`URLS: [b]`:                       {Summary: links + "account $G to static"},
		`compression: s2_auto`:            {Summary: links + "account $G to static"},
		`credentials: missing`:            {Summary: links + "account $G to static", Warnings: 1},
		`disabled: true`:                  {Summary: links + "nothing"},
		`jetstream_cluster_migrate: true`: {Summary: links + "account $G to a native remote", Warnings: 1},
		"no servers":                      {Summary: links + "account $G to a native remote", Warnings: 1},
	})
}

// The files are those of the release's manual and tests.
func TestRelayFiles(t *testing.T) {
	t.Parallel()
	files := map[string]string{"the manual's": read(t, "testdata/files/relay.conf")}
	for _, keys := range []string{
		`url: a`,
		`url: a, leaf: true, local_token: t, pass_login: true, max_conn: 3, handshake_timeout: "1s"`,
		`listen: ":0", token: s, local_token: l, selector: ordered, max_parallel: 1, url: a, sources: "nats://b"`,
		// The release refused these.
		`url: a, listen: "0.0.0.0:1"`, `url: a, token: t`, `url: "nats://u:p@a"`, `url: a, listen: 70000`, `url: a, account: A`,
	} {
		files[keys] = "relay { " + keys + " }"
	}
	compare(t, checkAll(t, "relay", files), nil)
}

// serve runs a daemon on a file whose $LISTEN is a free port, and returns that
// address once it accepts connections.
func serve(t *testing.T, daemon, file string) string {
	dir, listen := t.TempDir(), strings.TrimPrefix(testbed.DeadURL(t), "nats://")
	write(t, dir, "main.conf", fmt.Sprintf("LISTEN: %q\n%s", listen, file))
	p := program.Start(t, natscout(t, dir, daemon, "--config", "main.conf"))
	testbed.Eventually(t, func() bool { return strings.Contains(p.Output(), " is listening") })
	return listen
}

// link is what a hub knows of a leaf node's link.
type link struct {
	Name, Compression string
	Subscriptions     []string
}

// --check shows little of a file, so this test runs some, and asks the hub what came of their keys.
func TestLeafFilesAtWork(t *testing.T) {
	t.Parallel()
	got := map[string]link{}
	for name, keys := range map[string]string{
		"login":        `url: $TCP_URL, user: edge, password: $HUB_PASSWORD, compression: off`,
		"deny_imports": `url: $TCP_URL, user: edge, password: $HUB_PASSWORD, compression: off, deny_imports: "a.*"`,
		"profile":      `sources: $LIST, user: other, password: x, compression: off, profiles { far { user: edge, password: $HUB_PASSWORD } }`,
		"WebSocket":    `url: $WS_URL, user: edge, password: $HUB_PASSWORD, ws_compression: true, ws_no_masking: true`,
		"defaults":     `url: $TCP_URL, user: edge, password: $HUB_PASSWORD`,
	} {
		hub := testbed.StartServer(t, testbed.LeafPort(t, testbed.LeafUserPassword("edge", "hub")),
			testbed.WebSocket(t, testbed.WebSocketCompression()),
			func(o *server.Options) { o.LeafNode.Compression.Mode = server.CompressionS2Fast })
		dir := t.TempDir()
		write(t, dir, "hubs", fmt.Sprintf(`[{"url": %q, "profile": "far"}]`, hub.LeafURL()))
		addr := serve(t, "leaf", fmt.Sprintf(`
			TCP_URL: %q, WS_URL: %q, LIST: "file://%s/hubs"
			server_name: edge, listen: $LISTEN, server_tags: [$TCP_URL, $WS_URL, $LIST]
			accounts { APP { users [ {user: app, password: $APP_PASSWORD} ] } }
			leaf { remotes [ {account: APP, %s} ] }`, hub.LeafURL(), hub.WebSocketURL(), dir, keys))
		nc, err := nats.Connect(addr, nats.UserInfo("app", "app"), nats.Timeout(testbed.Patience))
		require.NoError(t, err, name)
		t.Cleanup(nc.Close)

		testbed.Eventually(t, func() bool { return hub.NumLeafNodes() == 1 }, name)
		for _, subject := range []string{"a.1", "b"} {
			_, err := nc.SubscribeSync(subject)
			require.NoError(t, err)
		}
		var seen *server.LeafInfo
		testbed.Eventually(t, func() bool {
			z, err := hub.Leafz(&server.LeafzOptions{Subscriptions: true})
			require.NoError(t, err)
			require.Len(t, z.Leafs, 1)
			seen = z.Leafs[0]
			return slices.Contains(seen.Subs, "b")
		}, name)
		own := slices.DeleteFunc(seen.Subs, func(s string) bool { return strings.HasPrefix(s, "$") })
		got[name] = link{seen.Name, seen.Compression, slices.Sorted(slices.Values(own))}
	}
	compare(t, got, map[string]link{
		"defaults": {Name: "edge", Compression: server.CompressionS2Fast, Subscriptions: []string{"a.1", "b"}},
	})
}

// The result is the user as which the server knows a relay's client.
func TestRelayFilesAtWork(t *testing.T) {
	t.Parallel()
	const lends = `local_token: $RELAY_TOKEN, user: app, password: $APP_PASSWORD`
	got := map[string]string{}
	for name, c := range map[string]struct {
		keys  string
		login nats.Option
	}{
		"lent login": {lends, nats.Token("local")},
		"own login":  {lends + ", pass_login: true", nats.UserInfo("own", "own")},
		"no token":   {"", nats.UserInfo("own", "own")},
	} {
		s := testbed.StartServer(t, func(o *server.Options) {
			o.Users = []*server.User{{Username: "app", Password: "app"}, {Username: "own", Password: "own"}}
		})
		nc, err := nats.Connect(serve(t, "relay", fmt.Sprintf("relay { listen: $LISTEN, url: %q\n%s\n}", s.URL(), c.keys)),
			c.login, nats.Timeout(testbed.Patience))
		if err != nil {
			require.ErrorIs(t, err, nats.ErrAuthorization, name)
			got[name] = "refused"
			continue
		}
		t.Cleanup(nc.Close)
		z, err := s.Connz(&server.ConnzOptions{Username: true})
		require.NoError(t, err)
		for _, conn := range z.Conns {
			got[name] += conn.AuthorizedUser
		}
	}
	compare(t, got, map[string]string{
		"no token": "own",
	})
}
