package address_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

var wellFormed = []struct{ raw, url, key, user string }{
	{"a", "nats://a:4222", "a:4222", ""},
	{"nats://a:1", "nats://a:1", "a:1", ""},
	{" TLS://My_Host.:0443/ ", "tls://my_host.:443", "my_host.:443", ""},
	{"a:", "nats://a:4222", "a:4222", ""},
	{"token@a", "nats://a:4222", "a:4222", "token"},
	{"nats://u:p%2F@ss@a", "nats://a:4222", "a:4222", "u:p%2F%40ss"},
	{"[0::1]", "nats://[::1]:4222", "[::1]:4222", ""},
	{"[::ffff:10.0.0.1]:1", "nats://10.0.0.1:1", "10.0.0.1:1", ""},
	{"[fe80::1%25eth0]:1", "nats://[fe80::1%25eth0]:1", "[fe80::1%eth0]:1", ""},
	{"ws://a", "ws://a:80", "ws://a:80", ""},
	{"wss://a/P%20q/?x=1", "wss://a:443/P%20q/?x=1", "ws://a:443/P%20q", ""},
}

func TestParse(t *testing.T) {
	for _, tc := range wellFormed {
		a, err := address.Parse(tc.raw)
		require.NoError(t, err)
		assert.Equal(t, tc.url, a.String())
		assert.Equal(t, tc.key, a.Key())
		assert.Equal(t, tc.user, a.User.String())
		assert.Equal(t, !strings.Contains(tc.raw, "://"), a.Bare, tc.raw)
	}
}

func TestParseRefuses(t *testing.T) {
	for raw, want := range map[string]string{
		" ":                      "is empty",
		"a\r\nPUB":               "control character",
		"http://u:hunter2@a":     "the scheme must be",
		"nats://":                "has no host",
		"a b":                    "not a valid name",
		"::1":                    "goes in brackets",
		"[10.0.0.1]":             "not a valid IPv6",
		"a:0":                    "from 1 to 65535",
		"a:65536":                "from 1 to 65535",
		"a:+1":                   "from 1 to 65535",
		"a?token=hunter2":        "only a ws or wss URL",
		"ws://a/#x":              "must be percent-encoded",
		"nats://u:hunter2/x@a":   "an @ after its host",
		"nats://u:hunter2?x@a":   "an @ after its host",
		"nats://u:hunter2%zz@a":  "credentials must be percent-encoded",
		"u:hunter2://x@a":        "the scheme must be",
		strings.Repeat("a", 255): "not a valid name",
		strings.Repeat("hunter2", address.MaxLength) + "@a": "longer than 8192 bytes",
	} {
		_, err := address.Parse(raw)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestSecured(t *testing.T) {
	for raw, want := range map[string]string{"a": "tls://a:4222", "ws://a/p": "wss://a:80/p"} {
		a, err := address.Parse(raw)
		require.NoError(t, err)
		assert.False(t, a.Secure())
		assert.True(t, a.Secured().Secure())
		assert.Equal(t, want, a.Secured().String())
	}
}

func TestWithoutFinalDot(t *testing.T) {
	for raw, want := range map[string]string{"n1.example.": "n1.example:4222", "n1.example": "n1.example:4222", "[::1]": "[::1]:4222"} {
		a, err := address.Parse(raw)
		require.NoError(t, err)
		assert.Equal(t, want, a.WithoutFinalDot().HostPort())
		assert.Equal(t, raw+":4222", a.Key())
	}
}

func TestIsIP(t *testing.T) {
	for host, want := range map[string]bool{"10.0.0.1": true, "::1": true, "localhost": false} {
		assert.Equal(t, want, address.Address{Host: host}.IsIP(), host)
	}
}

func TestRedact(t *testing.T) {
	for raw, want := range map[string]string{
		"nats://a:1":         "nats://a:1",
		"token@a":            "xxxxx@a",
		"nats://u:p@ss@a":    "nats://xxxxx@a",
		"wss://u:p@a/p?t=1":  "wss://xxxxx@a/p?xxxxx",
		"wss://a?user=me@ex": "wss://xxxxx",
	} {
		assert.Equal(t, want, address.Redact(raw))
	}
}

func TestSplit(t *testing.T) {
	got, err := address.Split(" a ,, nats://u:p%2C@b,")
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "nats://u:p%2C@b"}, got)

	for joined, want := range map[string]string{
		"a,b:port,nats://u:hunter2@c": `"b:port": the port`,
		"a,nats://u:hunter2,x,y@b":    "write a comma in credentials as %2C",
	} {
		_, err := address.Split(joined)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestKeyOfACanonicalURLDoesNotAllocate(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(10, func() { address.Key("nats://10.0.0.1:4222") }))
}

// FuzzParse holds the short cut in Key to Parse, and String to a round trip.
func FuzzParse(f *testing.F) {
	for _, tc := range wellFormed {
		f.Add(tc.raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		a, err := address.Parse(raw)
		if err != nil {
			require.True(t, text.Printable(err.Error()))
			return
		}
		require.Equal(t, a.Key(), address.Key(raw))
		again, err := address.Parse(a.String())
		require.NoError(t, err)
		require.Equal(t, a.Key(), again.Key())
	})
}
