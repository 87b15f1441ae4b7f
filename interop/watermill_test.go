package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

// buildWatermill builds testdata/watermill with the versions that natscout requires
// today. Go adds those to a copy of the go.mod, which itself names only the library.
func buildWatermill(t *testing.T) string {
	t.Helper()
	const module = "testdata/watermill"
	dir := t.TempDir()
	for name, sources := range map[string][]string{
		"go.mod": {module + "/go.mod"},
		"go.sum": {module + "/go.sum", "../go.sum"},
	} {
		var content []byte
		for _, source := range sources {
			data, err := os.ReadFile(source)
			require.NoError(t, err)
			content = append(content, data...)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	binary := filepath.Join(dir, "watermill")
	build := exec.CommandContext(t.Context(), "go", "build", "-mod=mod", "-modfile", filepath.Join(dir, "go.mod"), "-o", binary)
	build.Dir = module
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return binary
}

func TestWatermillSurvivesTheReplacementOfItsServer(t *testing.T) {
	t.Parallel()
	list := filepath.Join(t.TempDir(), "servers")
	startListed := func() *testbed.Server {
		s := testbed.StartServer(t)
		require.NoError(t, os.WriteFile(list, []byte(s.URL()+"\n"), 0o600))
		return s
	}
	requireServed := func(s *testbed.Server) {
		nc := connect(t, s.URL())
		echoed, err := nc.SubscribeSync("echoed")
		require.NoError(t, err)
		testbed.Eventually(t, func() bool {
			require.NoError(t, nc.Publish("echo", []byte(s.ID())))
			m, err := echoed.NextMsg(testbed.Patience / 100)
			return err == nil && string(m.Data) == s.ID()
		}, "Watermill does not answer on %s", s.URL())
		assert.Equal(t, 3, s.NumClients(), "its publisher, its subscriber and this test")
	}

	s := startListed()
	program.Start(t, exec.CommandContext(t.Context(), buildWatermill(t), list))
	requireServed(s)
	// The first replacement meets the stream that Option opened, and the second a later one.
	for range 2 {
		s.Stop()
		s = startListed()
		requireServed(s)
	}
}
