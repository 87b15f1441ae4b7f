package dial

import (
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
		"clean":        clean,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":       wide,
		"indented":     strings.ReplaceAll(clean, "\n", " \n  "),
		"blank lines":  strings.ReplaceAll(clean, "\n", "\n\n"),
		"no banners":   user.JWT + "\n" + user.Seed,
		"seed first":   "SUMMARY\n" + user.Seed + "\n" + user.JWT,
	} {
		jwt, seed, err := parseCreds([]byte(saved))
		require.NoError(t, err, name)
		require.Equal(t, [2]string{user.JWT, user.Seed}, [2]string{jwt, seed}, name)
	}

	jwt, seed, err := parseCreds([]byte("\ufeff" + user.Seed + "\r\n"))
	require.NoError(t, err)
	require.Equal(t, [2]string{"", user.Seed}, [2]string{jwt, seed})

	_, _, err = parseCreds([]byte(strings.Replace(clean, user.Seed, user.Seed[:40], 1)))
	require.EqualError(t, err, "holds no user nkey seed, or a damaged one")
}
