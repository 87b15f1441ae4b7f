package address_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

func FuzzCanonicalForm(f *testing.F) {
	for _, raw := range []string{
		"a:4222", "TLS://Host", "nats://u:p@10.0.0.1:04222", "wss://h/a%2Fb/?k=v", "[fe80::1%25eth0]:1", "[::ffff:1.2.3.4]", "a:65536",
	} {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		a, err := address.Parse(raw)
		if err != nil {
			require.True(t, text.Printable(err.Error()), "%q", err)
			require.True(t, text.Printable(address.Key(raw)))
			return
		}
		require.Equal(t, a.Key(), address.Key(raw))
		require.Equal(t, a.Key(), a.Secured().Key())
		require.Equal(t, a.Key(), address.Key(a.String()))
		if len(a.String()) > address.MaxLength {
			return
		}
		again, err := address.Parse(a.String())
		require.NoError(t, err)
		a.User, a.Bare = nil, false
		require.Equal(t, a, again)
	})
}

// FuzzSecrets puts a secret where a password, a token or a query goes, in text
// that need not make a URL.
func FuzzSecrets(f *testing.F) {
	const secret = "hunter2secret"
	f.Add("", "", "host:4222")
	f.Add("a/b", "#?", "host")
	f.Add("a,", "@", "[::1]")
	f.Fuzz(func(t *testing.T, before, after, host string) {
		if strings.Contains(strings.ToLower(before+after+host), "hunter2") {
			return
		}
		for _, raw := range []string{
			"nats://user:" + before + secret + after + "@" + host,
			"user:" + before + secret + after + "@" + host,
			"tls://" + before + secret + after + "@" + host,
			"wss://" + url.PathEscape(host) + "/?" + before + secret + after,
		} {
			a, err := address.Parse(raw)
			require.NotContains(t, fmt.Sprint(address.Redact(raw), address.Key(raw), a.Key(), err), secret, "%q", raw)
		}
	})
}
