package compat

import (
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestProgramsRun runs the tests of the release's examples, and those
// Example functions that state their output. The others need a registry or a
// server at a fixed address, so they are only compiled, as they were in the release.
func TestProgramsRun(t *testing.T) {
	t.Parallel()
	var all, runnable []string
	require.NoError(t, filepath.WalkDir("testdata/programs", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		pkg := "./" + filepath.ToSlash(filepath.Dir(path))
		all = append(all, pkg)
		if code := read(t, path); strings.Contains(code, "\nfunc Test") || strings.Contains(code, "// Output:") {
			runnable = append(runnable, pkg)
		}
		return nil
	}))
	require.Len(t, all, 12)
	require.Len(t, runnable, 5)

	runGo(t, append([]string{"list", "-export", "-test"}, all...)...) // compiles, and saves the time of linking
	runGo(t, append([]string{"test", "-vet=off", "-count=1", "-p=1"}, runnable...)...)
}

func runGo(t *testing.T, args ...string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// Package apicheck and the command's tests hold the code to today's two files.
func TestNoLineOfTheInterfacesHasGone(t *testing.T) {
	lines := func(path string) []string {
		return strings.FieldsFunc(read(t, path), func(r rune) bool { return r == '\n' || r == '\r' })
	}
	for released, current := range map[string]string{
		"testdata/api.txt":       "../../api.txt",
		"testdata/interface.txt": "../../cmd/natscout/testdata/interface.txt",
	} {
		promised, kept := lines(released), lines(current)
		require.NotEmpty(t, promised)
		require.Empty(t, slices.DeleteFunc(promised, func(line string) bool { return slices.Contains(kept, line) }), current)
	}
}
