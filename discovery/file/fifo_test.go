//go:build linux || darwin

package file

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

func TestFIFODoesNotHang(t *testing.T) {
	path := filepath.Join(t.TempDir(), "servers")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	require.Equal(t, path+": is not a regular file", testbed.Receive(t, watch(t, New(path))))
}
