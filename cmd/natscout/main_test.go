package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

// binDir is outside the checkout, and holds the binary.
var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "natscout"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(binDir)
	m.Run()
}

// binary builds the command when a test first needs it.
var binary = sync.OnceValues(func() (string, error) {
	path := filepath.Join(binDir, "natscout")
	if out, err := exec.Command("go", "build", "-o", path, ".").CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return path, nil
})

// command returns the built binary with args, in an empty folder. Its whole
// environment is env, a list of NAME=value.
func command(t *testing.T, env []string, args ...string) *exec.Cmd {
	t.Helper()
	path, err := binary()
	require.NoError(t, err)
	cmd := exec.Command(path, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append([]string{"HOME=" + cmd.Dir}, env...)
	return cmd
}

// result is what a run of the binary left.
type result struct {
	stdout, stderr string
	code           int
}

// run runs the binary to its end, with an empty environment.
func run(t *testing.T, args ...string) result {
	t.Helper()
	return runEnv(t, nil, args...)
}

// runEnv is run with an environment.
func runEnv(t *testing.T, env []string, args ...string) result {
	t.Helper()
	return startEnv(t, env, args...).wait()
}

// running is the binary in the background. It is killed when the test ends.
type running struct {
	*program.Process
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr transcript
}

// start starts the binary, with an empty environment.
func start(t *testing.T, args ...string) *running {
	t.Helper()
	return startEnv(t, nil, args...)
}

// startEnv is start with an environment.
func startEnv(t *testing.T, env []string, args ...string) *running {
	t.Helper()
	r := &running{t: t, cmd: command(t, env, args...)}
	r.cmd.Stdout, r.cmd.Stderr = &r.stdout, &r.stderr
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("natscout %q\nstdout:\n%s\nstderr:\n%s", args, &r.stdout, &r.stderr)
		}
	})
	r.Process = program.Start(t, r.cmd)
	return r
}

// wait waits for the binary to end.
func (r *running) wait() result {
	r.t.Helper()
	testbed.Receive(r.t, r.Exited())
	return result{stdout: r.stdout.String(), stderr: r.stderr.String(), code: r.cmd.ProcessState.ExitCode()}
}

// terminate sends SIGTERM, and waits for the binary to end.
func (r *running) terminate() result {
	r.t.Helper()
	require.NoError(r.t, r.Signal(syscall.SIGTERM))
	return r.wait()
}

// transcript keeps the output of a running binary.
type transcript struct {
	mu sync.Mutex
	b  strings.Builder
}

func (tr *transcript) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.b.Write(p)
}

func (tr *transcript) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.b.String()
}

// await waits until the output contains want.
func (tr *transcript) await(t *testing.T, want string) {
	t.Helper()
	testbed.Eventually(t, func() bool { return strings.Contains(tr.String(), want) }, "no %q in the output", want)
}
