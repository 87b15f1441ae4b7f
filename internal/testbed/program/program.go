// Package program runs real programs for tests.
package program

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Tools returns the folder into which scripts/programs installs.
func Tools() string {
	_, thisFile, _, _ := runtime.Caller(0)
	return filepath.Join(thisFile, "..", "..", "..", "..", ".tools")
}

// Find returns the path of a program that is on PATH or that scripts/programs
// has installed. If there is none, it skips the test.
func Find(tb testing.TB, name string) string {
	tb.Helper()
	for _, candidate := range []string{name, filepath.Join(Tools(), "bin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	tb.Skipf("%s is not installed: run scripts/programs", name)
	return ""
}

// Process is a running program.
type Process struct {
	*os.Process
	log    string
	exited chan struct{}
	err    error
	stop   func()
}

// Start starts cmd, and kills it when the test ends. Output that cmd does not
// direct elsewhere is kept, and logged if the test fails.
func Start(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	log, err := os.Create(filepath.Join(tb.TempDir(), "output"))
	require.NoError(tb, err)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	require.NoError(tb, cmd.Start())

	p := &Process{Process: cmd.Process, log: log.Name(), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		p.err = cmd.Wait()
	}()
	p.stop = sync.OnceFunc(func() {
		_ = p.Kill() // it may have exited
		<-p.exited
	})
	tb.Cleanup(func() {
		if p.Stop(); tb.Failed() {
			tb.Logf("output of %s:\n%s", cmd.Path, p.Output())
		}
	})
	return p
}

// Stop kills the process and waits for it.
func (p *Process) Stop() { p.stop() }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Err waits for the process to end, and returns what [exec.Cmd.Wait] did.
func (p *Process) Err() error {
	<-p.exited
	return p.err
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	out, err := os.ReadFile(p.log)
	if err != nil {
		return fmt.Sprint(err)
	}
	return string(out)
}
