package compat

import (
	"encoding/json"
	"errors"
	"flag"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var release = flag.String("record", "", "record the results of the release's command, which is at this absolute `path`")

// executable is the command under test: today's, or the release's while recording.
var executable string

func TestMain(m *testing.M) {
	flag.Parse()
	executable = *release
	if executable == "" {
		dir, err := os.MkdirTemp("", "natscout-compat-")
		if err != nil {
			log.Fatal(err)
		}
		defer os.RemoveAll(dir)
		executable = filepath.Join(dir, "natscout.exe") // Windows needs the extension
		if out, err := exec.Command("go", "build", "-o", executable, "../../cmd/natscout").CombinedOutput(); err != nil {
			log.Panicf("build the command: %v\n%s", err, out)
		}
	}
	m.Run()
}

// natscout prepares the command to run in dir, without the caller's environment.
func natscout(t *testing.T, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), executable, args...)
	cmd.Dir = dir
	cmd.Env = []string{"HOME=" + dir, "APP_PASSWORD=app", "HUB_PASSWORD=hub", "RELAY_TOKEN=local", `TAG="b c"`}
	return cmd
}

// runJSON runs cmd, decodes what it prints into answer, and returns its exit code.
func runJSON[T any](t *testing.T, cmd *exec.Cmd, answer *T) int {
	t.Helper()
	out, err := cmd.Output()
	var stderr []byte
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		stderr = exit.Stderr
	} else {
		require.NoError(t, err)
	}
	require.NoError(t, json.Unmarshal(out, answer), "%s\n%s", cmd, stderr)
	return cmd.ProcessState.ExitCode()
}

// recorded returns the release's results, by input. While recording, those are
// the results in got, which it saves first.
func recorded[T any](t *testing.T, got map[string]T) (results map[string]T) {
	t.Helper()
	path := filepath.Join("testdata", "results", t.Name()+".json")
	if *release != "" {
		data, err := json.MarshalIndent(got, "", "\t")
		require.NoError(t, err)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, append(data, '\n'), 0o600))
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, path)), &results))
	return results
}

// compare holds got to the release's results, except for the inputs in changed,
// which holds today's.
func compare[T any](t *testing.T, got, changed map[string]T) {
	t.Helper()
	want := recorded(t, got)
	if *release != "" {
		return
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(got)), "record the results again")
	for name, result := range changed {
		require.Contains(t, want, name)
		assert.NotEqual(t, want[name], result, "%q is listed as changed", name)
		want[name] = result
	}
	for name := range want {
		assert.Equal(t, want[name], got[name], name)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// write saves a file that is an hour old, so that nothing waits for it to settle.
func write(t *testing.T, dir, name, content string) {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
}

func inUTF16(t *testing.T, order unicode.Endianness, bom unicode.BOMPolicy, s string) string {
	encoded, err := unicode.UTF16(order, bom).NewEncoder().String(s)
	require.NoError(t, err)
	return encoded
}
