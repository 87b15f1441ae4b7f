package discovery_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
)

func TestParseRecord(t *testing.T) {
	plain := discovery.Server{URL: "nats://a:4222"}
	for name, tc := range map[string]struct {
		data string
		want discovery.Server
	}{
		"bare host":          {"A", plain},
		"URL":                {"tls://a:1", discovery.Server{URL: "tls://a:1"}},
		"IPv6":               {"[::1]:1", discovery.Server{URL: "nats://[::1]:1"}},
		"BOM and CRLF":       {"\ufeffa:4222\r\n\r\n", plain},
		"JSON, as saved":     {"\ufeff\r\n{\r\n\"URL\": \"a\"\r\n}\r\n", plain},
		"at the limit":       {"a" + strings.Repeat(" ", discovery.MaxRecordSize-1), plain},
		"code-only, unknown": {`{"url":"a","source":"x","Settings":{"TLSFirst":true,"Login":{"Token":"t"}},"new":1}`, plain},
		"every field": {
			`{"url":"a","name":"n","zone":"zürich","priority":-1,"weight":2,"draining":true,"profile":"p","labels":{"k":"v"}}`,
			discovery.Server{
				URL: plain.URL, Name: "n", Zone: "zürich", Priority: -1, Weight: 2,
				Draining: true, Profile: "p", Labels: map[string]string{"k": "v"},
			},
		},
	} {
		got, err := discovery.ParseRecord([]byte(tc.data))
		require.NoError(t, err, name)
		assert.Equal(t, tc.want, got, name)
	}
}

func TestParseRecordRefuses(t *testing.T) {
	for _, tc := range []struct{ data, want string }{
		{" \n", "is empty"},
		{`{}`, `no "url"`},
		{`{"url":"a"`, "not valid JSON at byte 10"},
		{`{"url":"a"} x`, "not valid JSON"},
		{`{"url":"a","weight":"hunter2"}`, `field "weight" cannot be a JSON string`},
		{`{"url":"a","weight":-1}`, `"weight" is negative`},
		{`{"url":"a","name":"\u001b"}`, `"name" has a control character`},
		{`{"url":"a","zone":"\n"}`, `"zone" has a control character`},
		{`{"url":"a","profile":"\u202e"}`, `"profile" has a control character`},
		{`{"url":"a","labels":{"k":"\r"}}`, `"labels" has a control character`},
		{`["hunter2"]`, "neither a JSON object nor one address"},
		{"a\nhunter2", "neither a JSON object nor one address"},
		{"nats://u:hunter2@a", "holds credentials"},
		{`{"url":"hunter2@a"}`, "holds credentials"},
		{"http://u:hunter2@a", "the scheme must be"},
		{strings.Repeat("a", discovery.MaxRecordSize+1), "65537 bytes is over the limit of 65536"},
	} {
		_, err := discovery.ParseRecord([]byte(tc.data))
		require.ErrorContains(t, err, tc.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
