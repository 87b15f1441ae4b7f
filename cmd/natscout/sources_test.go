package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// runIn runs the binary to its end in dir.
func runIn(t *testing.T, dir string, env []string, args ...string) (output string, code int) {
	t.Helper()
	cmd := command(t, env, args...)
	cmd.Dir = dir
	out, _ := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState)
	return string(out), cmd.ProcessState.ExitCode()
}

func TestAFileNameGetsAHint(t *testing.T) {
	t.Parallel()
	dir, server := t.TempDir(), testbed.DeadURL(t)
	require.NoError(t, os.Mkdir(filepath.Join(dir, "conf"), 0o700))
	for _, name := range []string{"servers.txt", "hosts", "./servers.txt", "conf/my list@#1.json", "../" + filepath.Base(dir) + "/up", filepath.Join(dir, "abs")} {
		path := name
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, name)
		}
		require.NoError(t, os.WriteFile(path, []byte(server), 0o600))
		out, code := runIn(t, dir, nil, "list", name)
		require.Equal(t, exitUsage, code, out)
		hint := regexp.MustCompile(`write (file:\S+) to read it`).FindStringSubmatch(out)
		require.NotNil(t, hint, out)

		out, code = runIn(t, dir, nil, "list", "--urls", hint[1])
		assert.Zero(t, code, out)
		assert.Contains(t, out, server)
	}

	for _, args := range [][]string{
		{"list"}, {"watch", "servers.txt"}, {"doctor", server, "servers.txt"},
		{"relay", "--listen", "0", "servers.txt"}, {"register", "--url", server, "servers.txt"},
	} {
		out, code := runIn(t, dir, []string{"NATS_URL=servers.txt"}, args...)
		assert.Equal(t, exitUsage, code, args)
		assert.Contains(t, out, "write file://./servers.txt to read it, or nats://servers.txt for a server", args)
	}
}

func TestAHostMayBeNamedLikeAFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "program"), nil, 0o700)) //nolint:gosec // it stands for a program
	require.NoError(t, os.Mkdir(filepath.Join(dir, "folder"), 0o700))
	for arg, host := range map[string]string{"nats://file": "file", "file:4222": "file", "program": "program", "folder": "folder", "absent.txt": "absent.txt"} {
		out, code := runIn(t, dir, nil, "list", "--urls", arg)
		assert.Zero(t, code, out)
		assert.Contains(t, out, "nats://"+host+":4222")
	}
}
