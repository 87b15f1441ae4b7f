package source_test

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery/source"
	"github.com/natscout/natscout/internal/text"
)

// FuzzOpen only opens sources, which takes no network I/O.
func FuzzOpen(f *testing.F) {
	const secret = "hunter2secret"
	for _, raw := range []string{
		"127.0.0.1:1,tls://127.0.0.2", "ws://127.0.0.1/a?b", "etcd://127.0.0.1:1,[::1]:2/nats", "consul://127.0.0.1:1/nats?tag=a&tag=b",
		"dns://localhost:4222?profile=p", "dns+srv://_nats._tcp.localhost", "file://./servers?settle=1s", "tls://",
		"kubernetes://127.0.0.1:1/ns/nats?port=nats", "kubernetes+http:///ns/nats",
	} {
		f.Add(raw)
	}
	namesFile := regexp.MustCompile(`cert|key|_file|unix`)
	table := source.Schemes(func(string) string { return "" })

	f.Fuzz(func(t *testing.T, raw string) {
		for _, part := range strings.Split(raw, "&") {
			_, query, _ := strings.Cut(part, "?")
			whole, _ := url.QueryUnescape(part)
			query, _ = url.QueryUnescape(query)
			if namesFile.MatchString(strings.ToLower(part+whole+query)) || strings.Contains(part, "hunter2") {
				return
			}
		}
		open := func(raw string) string {
			s, err := table.Open(raw)
			if err != nil {
				require.Nil(t, s.Backend)
				return err.Error()
			}
			require.NotNil(t, s.Backend)
			require.NoError(t, s.Close())
			return fmt.Sprint(s.Backend)
		}
		shown := open(raw)
		require.True(t, text.Printable(shown), "%q", shown)
		require.Equal(t, shown, open(" "+raw+"\r\n"))
		if scheme, rest, ok := strings.Cut(raw, "://"); ok && table[scheme] != nil {
			require.NotContains(t, open(scheme+"://user:"+secret+"@"+rest), secret)
		}
	})
}
