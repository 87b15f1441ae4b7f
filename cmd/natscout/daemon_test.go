package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

func writeConf(t *testing.T, format string, args ...any) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "natscout.conf")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}

// loggedURL waits for the record with the given message, as text or as JSON.
func (r *running) loggedURL(msg string) string {
	r.t.Helper()
	pattern := regexp.MustCompile(msg + `"(?: url=|,"url":")([^"\s]+)["\n]`)
	testbed.Eventually(r.t, func() bool { return pattern.MatchString(r.stderr.String()) }, "no %q in the log", msg)
	return pattern.FindStringSubmatch(r.stderr.String())[1]
}

// awaitPage waits until the daemon's page has the status and matches pattern.
func (r *running) awaitPage(path string, status int, pattern string) {
	r.t.Helper()
	url := r.loggedURL("serving HTTP") + path
	require.Contains(r.t, url, "//127.0.0.1:")
	testbed.Eventually(r.t, func() bool {
		resp, err := http.Get(url)
		require.NoError(r.t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(r.t, err)
		return resp.StatusCode == status && regexp.MustCompile(pattern).Match(body)
	}, "%s never gave %d and %q", path, status, pattern)
}

func daemonClient(t *testing.T, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(url, append(opts, nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond))...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// awaitAnswer waits until a request by from is answered by a client of s.
func awaitAnswer(t *testing.T, from *nats.Conn, s interface{ URL() string }, opts ...nats.Option) {
	t.Helper()
	subject := nats.NewInbox()
	_, err := daemonClient(t, s.URL(), opts...).Subscribe(subject, func(m *nats.Msg) { _ = m.Respond(nil) })
	require.NoError(t, err)
	testbed.Eventually(t, func() bool {
		_, err := from.Request(subject, nil, time.Second)
		return err == nil
	})
}

func TestLeafRunsAStockBlock(t *testing.T) {
	hub := testbed.StartServer(t, testbed.LeafPort(t), testbed.WebSocket(t, testbed.WebSocketCompression()))
	file := writeConf(t, `listen: "127.0.0.1:-1"
		leaf { remotes [ {url: %q, ws_compression: true, ws_no_masking: true} ] }`, hub.WebSocketURL())
	require.Equal(t, exitOK, run(t, "leaf", "-c", file, "--check").code)

	d := start(t, "leaf", "-c", file, "--json")
	awaitAnswer(t, daemonClient(t, d.loggedURL("leaf node is listening")), hub)
	d.stderr.await(t, "ws+compression+no-masking")
	res := d.terminate()
	assert.Equal(t, exitOK, res.code)
	assert.Empty(t, res.stdout)
	assert.NotRegexp(t, `"level":"(WARN|ERROR)"`, res.stderr, "a healthy run warns of nothing")
	for line := range strings.Lines(res.stderr) {
		assert.True(t, json.Valid([]byte(line)), line)
	}
}

func TestLeafFailsOverThroughSources(t *testing.T) {
	first := testbed.StartServer(t, testbed.LeafPort(t, testbed.LeafUserPassword("edge", "s3cr3t")))
	second := testbed.StartServer(t, testbed.LeafPort(t, testbed.LeafUserPassword("far", "s3cr3t")))
	hubs := writeConf(t, "%s\n", first.LeafURL())
	d := start(t, "leaf", "--http", "0", "--debug", "-c", writeConf(t, `listen: "127.0.0.1:-1"
		leafnodes { remotes [ {
		  sources: "file://%s", user: edge, password: s3cr3t
		  profiles { far { user: far, password: s3cr3t } }
		} ] }`, hubs))
	nc := daemonClient(t, d.loggedURL("leaf node is listening"))
	awaitAnswer(t, nc, first)
	d.awaitPage("/healthz", http.StatusOK, "ok")

	first.Stop()
	d.awaitPage("/healthz", http.StatusServiceUnavailable, "remote 1 has no hub")
	require.NoError(t, os.WriteFile(hubs, fmt.Appendf(nil, `[{"url": %q, "profile": "far"}]`, second.LeafURL()), 0o600))
	awaitAnswer(t, nc, second)
	d.awaitPage("/healthz", http.StatusOK, "ok")
	d.awaitPage("/metrics", http.StatusOK, `natscout_attempts_total\{.*remote="1".*\} [1-9]`)
	res := d.terminate()
	assert.Equal(t, exitOK, res.code)
	assert.NotContains(t, res.stderr, "s3cr3t")
}

func TestLeafReloads(t *testing.T) {
	hub := testbed.StartServer(t, testbed.LeafPort(t))
	const format = "listen: \"127.0.0.1:-1\"\nauthorization { token: %s }\nleaf { remotes [ {url: %q, %s} ] }"
	file := writeConf(t, format, "one", hub.LeafURL(), "hub: false")
	d := start(t, "leaf", "-c", file)
	url := d.loggedURL("leaf node is listening")
	awaitAnswer(t, daemonClient(t, url, nats.Token("one")), hub)
	reload := func(token, key, want string) {
		require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, format, token, hub.LeafURL(), key), 0o600))
		require.NoError(t, d.Signal(syscall.SIGHUP))
		d.stderr.await(t, want)
	}

	reload("two", "hub: false", "msg=reloaded")
	reload("three", "hbu: true", "unknown key")
	awaitAnswer(t, daemonClient(t, url, nats.Token("two")), hub)
	_, err := nats.Connect(url, nats.Token("three"))
	assert.ErrorIs(t, err, nats.ErrAuthorization)
}

func TestRelayFailsOver(t *testing.T) {
	for _, from := range []string{"flags", "file"} {
		t.Run(from, func(t *testing.T) {
			first, second := testbed.StartServer(t, testbed.Token("s3cr3t")), testbed.StartServer(t, testbed.Token("s3cr3t"))
			args := []string{"--listen", "0", "--token", "s3cr3t", "--local-token", "l0cal", "--selector", "ordered", first.URL(), second.URL()}
			if from == "file" {
				args = []string{"-c", writeConf(t, `relay { listen: ":0", token: s3cr3t, local_token: l0cal, selector: ordered
					max_parallel: 1, url: %q, sources: %q }`, first.URL(), second.URL())}
			}
			d := start(t, append([]string{"relay", "--http", ":0"}, args...)...)
			nc := daemonClient(t, d.loggedURL("relay is listening"), nats.Token("l0cal"))
			if nc.ConnectedServerId() == second.ID() { // it won the race
				first, second = second, first
			}
			awaitAnswer(t, nc, first, nats.Token("s3cr3t"))
			require.NoError(t, d.Signal(syscall.SIGHUP))
			d.stderr.await(t, "msg=reloaded")

			first.Stop()
			awaitAnswer(t, nc, second, nats.Token("s3cr3t"))
			d.awaitPage("/healthz", http.StatusOK, "ok")
			d.awaitPage("/metrics", http.StatusOK, "natscout_relay_connections 1\n")
			res := d.terminate()
			assert.Equal(t, exitOK, res.code)
			assert.NotRegexp(t, "s3cr3t|l0cal", res.stderr)
		})
	}
}

func TestRelayShutdownIsBounded(t *testing.T) {
	// stuck returns a relay with a client that never hangs up.
	stuck := func(grace string) *running {
		d := start(t, "relay", "--listen", "0", "--grace", grace, testbed.StartServer(t).URL())
		proxy := testbed.StartProxy(t, d.loggedURL("relay is listening"))
		daemonClient(t, proxy.URL())
		proxy.Freeze()
		return d
	}
	res := stuck("50ms").terminate()
	assert.Equal(t, exitFailure, res.code)
	assert.Contains(t, res.stderr, "cut short")

	d := stuck("1h")
	testbed.Eventually(t, func() bool {
		_ = d.Signal(syscall.SIGTERM) // it fails once the process has gone
		select {
		case <-d.Exited():
			return true
		default:
			return false
		}
	})
	assert.Equal(t, -1, d.wait().code, "ended by the signal")
}

func TestDaemonsCheckWithoutDialling(t *testing.T) {
	peer := testbed.StartSilent(t)
	keys := fmt.Sprintf(`url: %q, sources: ["etcd://%[2]s/a", "consul://%[2]s/a"]`, peer.URL(), peer.HostPort())
	for name, file := range map[string]string{"leaf": "leaf { remotes [ {%s} ] }", "relay": "relay { %s }"} {
		res := run(t, name, "--check", "-c", writeConf(t, file, keys))
		assert.Equal(t, exitOK, res.code, res.stderr)
		assert.Contains(t, res.stdout, "valid: a "+name)

		res = run(t, name, "--check", "-c", writeConf(t, file, "\nsources: \"etdc://u:s3cr3t@a/b\""))
		assert.Equal(t, exitFailure, res.code)
		assert.Contains(t, res.stderr, "natscout.conf:2: ")
		assert.NotContains(t, res.stderr, "s3cr3t")
	}
	assert.Zero(t, peer.Accepted())
}

func TestCheckKeepsTheWarningsOfAFileThatTheServerRefuses(t *testing.T) {
	file := writeConf(t, "ping_interval: 5\nmax_payload: 2MB\nmax_pending: 1MB\nleaf { remotes [ {url: %q} ] }", "127.0.0.1:1")
	res := run(t, "leaf", "--check", "-c", file)
	assert.Equal(t, exitFailure, res.code)
	assert.Regexp(t, `(?s)warning: .*ping_interval.*max_payload`, res.stderr)

	var got checkResult
	require.NoError(t, json.Unmarshal([]byte(run(t, "leaf", "--check", "--json", "-c", file).stdout), &got))
	assert.Len(t, got.Warnings, 1)
	assert.Len(t, got.Errors, 1)
}

func TestCheckAnswersInJSON(t *testing.T) {
	for name, file := range map[string]string{"leaf": `leaf { remotes [ {url: "127.0.0.1:1"%s} ] }`, "relay": `relay { url: "127.0.0.1:1"%s }`} {
		check := func(keys string, code int) (got checkResult) {
			res := run(t, name, "--check", "--json", "-c", writeConf(t, file, keys))
			assert.Equal(t, code, res.code, res.stderr)
			assert.NotContains(t, res.stdout, "null")
			require.NoError(t, json.Unmarshal([]byte(res.stdout), &got))
			return got
		}
		got := check("", exitOK)
		assert.True(t, got.Valid)
		assert.Contains(t, got.Summary, "a "+name)
		assert.Empty(t, got.Errors)

		got = check("\nzone: a\ncolour: b", exitFailure)
		assert.False(t, got.Valid)
		require.Len(t, got.Errors, 2)
		assert.Contains(t, got.Errors[1], `natscout.conf:3: unknown key "colour"`)

		assert.Len(t, check(`, sources: "etdc://a/b"`, exitFailure).Errors, 1)
	}
}

func TestDaemonUsage(t *testing.T) {
	for line, want := range map[string]string{
		"leaf":                                    "--config",
		"relay":                                   "no source",
		"relay -c a b":                            "not both",
		"relay -c a --listen 1":                   "--listen does not go with --config",
		"relay --check --listen 0.0.0.0:1 a":      "needs --local-token",
		"relay --check nats://u:p@a":              "needs --local-token",
		"relay --check --token t a":               "needs --local-token",
		"relay --check --selector best a":         "--selector must be one of",
		"relay --check --listen 1 --listen 2 a":   "one address for TCP",
		"relay --check --listen http://:1 a":      "ws:// or wss:// URL",
		"relay --check --listen wss://:1 a":       "needs a local TLS certificate",
		"relay --check --listen ws://0.0.0.0:1 a": "needs --local-token",
		"relay --check --same-origin a":           "origins apply only",
		"relay --check --lame-duck-duration 5s a": "longer than its grace period of 10s",
		"relay --check --pass-login --token t a":  "needs --local-token",
		"relay --check --http x a":                "--http",
	} {
		res := run(t, strings.Fields(line)...)
		assert.Equal(t, exitUsage, res.code, line)
		assert.Contains(t, res.stderr, want, line)
	}
}

func TestDocumentedConfigurations(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	require.NoError(t, err)
	examples := regexp.MustCompile("(?s)```conf\n(.*?)```").FindAllSubmatch(page, -1)
	require.Len(t, examples, 2)
	env := []string{"APP_PASSWORD=a", "HUB_PASSWORD=b", "RELAY_TOKEN=c"}
	for i, name := range []string{"leaf", "relay"} {
		res := runEnv(t, env, name, "--check", "-c", writeConf(t, "%s", examples[i][1]))
		assert.Equal(t, exitOK, res.code, res.stderr)
		assert.Empty(t, res.stderr)
	}
}
