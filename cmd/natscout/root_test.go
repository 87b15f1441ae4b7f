package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/text"
)

// assertTerminalSafe fails if output has a control character other than a newline.
func assertTerminalSafe(t *testing.T, output string) {
	t.Helper()
	assert.True(t, text.Printable(strings.ReplaceAll(output, "\n", "")), "%q", output)
}

func TestWrongUsage(t *testing.T) {
	dead := strings.TrimPrefix(testbed.DeadURL(t), "nats://")
	register := func(flags ...string) []string {
		return append([]string{"register", "etcd://" + dead + "/nats", "--url", dead}, flags...)
	}
	for want, args := range map[string][]string{
		"Did you mean this?":              {"lst"},
		"unknown flag: --jsn":             {"list", "--jsn"},
		`unknown flag: --\x1b[2J`:         {"list", "--\x1b[2J"},
		"no source":                       {"list"},
		"[json urls]":                     {"list", "--json", "--urls", dead},
		"--timeout must be more than 0":   {"watch", "--timeout", "0", dead},
		"gopher":                          {"list", "gopher://me:hunter2@" + dead},
		"give one registry":               {"register", "--url", dead},
		"cannot be registered":            {"register", "--url", dead, "nats://me:hunter2@" + dead},
		"--url is required":               register("--url", ""),
		"--url must not hold credentials": register("--url", "nats://me:hunter2@"+dead),
		"cannot connect to 0.0.0.0":       register("--url", "0.0.0.0:4222", "--check-url", dead),
		"--check-url:":                    register("--check-url", "http://me:hunter2@"+dead),
		"--monitor must be host:port":     register("--monitor", "8222"),
		"--weight must be":                register("--weight", "-1"),
		"--ttl must be":                   register("--ttl", "10ms"),
		"--id must have":                  register("--id", "a/b"),
		`--label "rack" is not`:           register("--label", "rack"),
		"control character":               register("--zone", "a\x1bb"),
		"--password needs --user":         register("--password", "hunter2"),
		"--nkey must name a file":         register("--nkey", "SUAhunter2"),
		"--tlscert and --tlskey":          register("--tlscert", "cert.pem"),
		"missing.pem":                     register("--tlsca", "missing.pem"),
	} {
		t.Run(want, func(t *testing.T) {
			got := run(t, args...)
			assert.Equal(t, exitUsage, got.code)
			assert.Empty(t, got.stdout)
			assert.Contains(t, got.stderr, want)
			assert.Equal(t, 1, strings.Count(got.stderr, "natscout:"), "the error is printed once")
			assert.Contains(t, got.stderr, "--help' for usage.")
			assert.NotContains(t, got.stderr, "hunter2")
			assertTerminalSafe(t, got.stderr)
		})
	}
}

func TestHelpFitsAndKeepsSecrets(t *testing.T) {
	env := []string{"NATS_USER=hunter2", "NATS_PASSWORD=hunter2", "NATS_TOKEN=hunter2", "NATS_URL=hunter2@127.0.0.1"}
	lines := [][]string{{"--help"}}
	for _, cmd := range newRootCommand(&app{getenv: func(string) string { return "" }}).Commands() {
		lines = append(lines, []string{cmd.Name(), "--help"})
	}
	for _, args := range lines {
		got := runEnv(t, env, args...)
		require.Equal(t, exitOK, got.code)
		assert.Contains(t, got.stdout, "Examples:", args)
		assert.NotContains(t, got.stdout, "hunter2", args)
		for line := range strings.SplitSeq(got.stdout, "\n") {
			assert.LessOrEqual(t, len(line), 80, "%s: %s", args, line)
		}
	}
}

func TestStampIsTheVersion(t *testing.T) {
	stamp = "v1.2.3"
	defer func() { stamp = "" }()
	var out strings.Builder
	require.Equal(t, exitOK, (&app{stdout: &out}).run(t.Context(), []string{"--version"}))
	assert.Equal(t, "natscout version v1.2.3\n", out.String())
}

// As with go run, the Go tool records no commit in a test binary.
func TestVersionWithoutACommitSaysHowToGetOne(t *testing.T) {
	assert.Regexp(t, `^v0\.0\.0-dev .*-buildvcs=true`, version())
}

func TestVersionAndCompletion(t *testing.T) {
	assert.Regexp(t, `^natscout version v\d`, run(t, "--version").stdout)
	assert.Contains(t, run(t, "completion", "bash").stdout, "__start_natscout")
	assert.Contains(t, run(t, "__complete", "list", "--u").stdout, "--urls")
}
