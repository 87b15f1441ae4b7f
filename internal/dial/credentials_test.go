package dial

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/natscout/natscout/internal/testbed"
)

func TestCredsFilesAsPeopleSaveThem(t *testing.T) {
	user := testbed.NewOperator(t).NewUser()
	clean := string(user.Creds())
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, saved := range map[string]string{
		"clean":            clean,
		"CR alone":         strings.ReplaceAll(clean, "\n", "\r"),
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":           wide,
		"indented":         strings.ReplaceAll(clean, "\n", " \n  "),
		"blank lines":      strings.ReplaceAll(clean, "\n", "\n\n"),
		"no last line end": strings.TrimSpace(clean),
	} {
		jwt, seed, err := readSaved(t, saved)
		require.NoError(t, err, name)
		require.Equal(t, [2]string{user.JWT, user.Seed}, [2]string{jwt, seed}, name)
	}

	jwt, seed, err := readSaved(t, "\ufeff"+user.Seed+"\r\n")
	require.NoError(t, err)
	require.Equal(t, [2]string{"", user.Seed}, [2]string{jwt, seed})

	_, _, err = readSaved(t, strings.Replace(clean, user.Seed, user.Seed[:40], 1))
	require.EqualError(t, err, "holds no user nkey seed, or a damaged one")

	for _, saved := range []string{user.JWT + "\n" + user.Seed, user.Seed + "\n" + user.JWT} {
		_, _, err = readSaved(t, saved)
		require.EqualError(t, err, "its JWT must come before the seed, on one line between the BEGIN and END lines")
	}
}

func readSaved(t *testing.T, content string) (jwt, seed string, err error) {
	path := filepath.Join(t.TempDir(), "user.creds")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return readCreds(path)
}
