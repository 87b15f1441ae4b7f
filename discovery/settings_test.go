package discovery_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
)

func TestTLSFilesReadsAnewEachTime(t *testing.T) {
	dir := t.TempDir()
	paths := []string{filepath.Join(dir, "ca"), filepath.Join(dir, "cert"), filepath.Join(dir, "key")}
	get := discovery.TLSFiles(paths[0], paths[1], paths[2])

	for _, name := range []string{"first", "rotated"} {
		ca := testbed.NewCA(t)
		cert, key := ca.IssueFiles(name)
		for i, from := range []string{ca.File(), cert, key} {
			pem, err := os.ReadFile(from)
			require.NoError(t, err)
			asOnWindows := append([]byte("\ufeff"), bytes.ReplaceAll(pem, []byte("\n"), []byte("\r\n"))...)
			require.NoError(t, os.WriteFile(paths[i], asOnWindows, 0o600))
		}
		cfg, err := get(t.Context(), discovery.Server{})
		require.NoError(t, err)
		assert.True(t, cfg.RootCAs.Equal(ca.Pool()))
		assert.Equal(t, name, cfg.Certificates[0].Leaf.Subject.CommonName)
	}
}

func TestTLSFilesWithoutFiles(t *testing.T) {
	cfg, err := discovery.TLSFiles("", "", "")(t.Context(), discovery.Server{})
	require.NoError(t, err)
	assert.Nil(t, cfg.RootCAs)
	assert.Empty(t, cfg.Certificates)
}

func TestTLSFilesNamesTheBadFile(t *testing.T) {
	ca := testbed.NewCA(t)
	cert, key := ca.IssueFiles()
	_, otherKey := ca.IssueFiles()
	missing := filepath.Join(t.TempDir(), "missing")
	for _, tc := range []struct{ ca, cert, key, file, cause string }{
		{ca: missing, file: missing, cause: "CA file"},
		{ca: key, file: key, cause: "holds no PEM certificate"},
		{cert: cert, key: missing, file: missing, cause: "client certificate"},
		{cert: cert, file: cert, cause: `with key ""`},
		{cert: cert, key: otherKey, file: otherKey, cause: "does not match"},
	} {
		_, err := discovery.TLSFiles(tc.ca, tc.cert, tc.key)(t.Context(), discovery.Server{})
		require.ErrorContains(t, err, filepath.Base(tc.file))
		assert.ErrorContains(t, err, tc.cause)
	}
}
