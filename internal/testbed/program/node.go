package program

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Node returns a command that runs a CommonJS script, which may require the
// packages in scripts/npm/package.json. If Node.js or the packages are
// missing, it skips the test.
func Node(tb testing.TB, script string, args ...string) *exec.Cmd {
	tb.Helper()
	node := Find(tb, "node")
	modules := filepath.Join(Tools(), "npm", "node_modules")
	if _, err := os.Stat(modules); err != nil {
		tb.Skip("the NATS client for Node.js is not installed: run scripts/programs")
	}
	cmd := exec.CommandContext(tb.Context(), node, append([]string{script}, args...)...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+modules)
	return cmd
}
