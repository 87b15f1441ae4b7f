package gossip_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/gossip"
)

func TestPolicy(t *testing.T) {
	notA := func(s discovery.Server) bool { return s.Key() != "a:1" }
	toA := func(s discovery.Server) discovery.Server {
		s.URL = strings.Replace(s.URL, "[::1]:2", "a:1", 1)
		return s
	}
	for name, tc := range map[string]struct {
		policy infogossip.Policy
		want   string
	}{
		"fallback":             {infogossip.Policy{}, "[nats://a:1 nats://[::1]:2]"},
		"equal":                {infogossip.Policy{Mode: infogossip.Equal}, "[nats://a:1 nats://[::1]:2]"},
		"off":                  {infogossip.Policy{Mode: infogossip.Off}, "[]"},
		"filter":               {infogossip.Policy{Filter: notA}, "[nats://[::1]:2]"},
		"filter, then rewrite": {infogossip.Policy{Filter: notA, Rewrite: toA}, "[nats://a:1]"},
	} {
		got, skipped := gossip.Servers(tc.policy, discovery.Server{URL: "seed"}, []string{"A:1", "[::1]:2"})
		assert.Empty(t, skipped, name)
		assert.Equal(t, tc.want, fmt.Sprint(got), name)
	}
}

func TestWhatIsInherited(t *testing.T) {
	settings := discovery.Settings{TLSFirst: true, Login: &discovery.Login{Token: "t"}}
	got, _ := gossip.Servers(infogossip.Policy{}, discovery.Server{
		URL: "tls://seed", Name: "n", Zone: "z", Priority: 1, Weight: 2, Draining: true,
		Profile: "p", Labels: map[string]string{"k": "v"}, Source: "static", Settings: settings,
	}, []string{"a:1"})
	require.Equal(t, []discovery.Server{{URL: "tls://a:1", Profile: "p", Source: infogossip.Source, Settings: settings}}, got)
	assert.NotSame(t, settings.Login, got[0].Settings.Login)
}

func TestOnlyAHostAndAPortAreTaken(t *testing.T) {
	for _, entry := range []string{"nats://a:1", "u:hunter2@a:1", "a:1/path", "a:0", "", "a:1\r\nPUB"} {
		got, skipped := gossip.Servers(infogossip.Policy{}, discovery.Server{URL: "tls://seed"}, []string{"b:1", entry})
		assert.Equal(t, "[tls://b:1]", fmt.Sprint(got), entry)
		require.Len(t, skipped, 1, entry)
		require.ErrorContains(t, skipped[0], "skipped connect_urls[1]: ")
		assert.NotRegexp(t, "hunter2|\n", skipped[0].Error())
	}
}

func TestNameToVerify(t *testing.T) {
	for _, tc := range []struct{ announcer, itsName, entry, want string }{
		{"tls://seed", "", "10.0.0.2:1", "seed"},
		{"tls://seed", "", "other:1", ""},
		{"tls://10.0.0.1", "", "10.0.0.2:1", ""},
		{"tls://10.0.0.1", "seed", "10.0.0.2:1", "seed"},
		{"tls://10.0.0.1", "seed", "other:1", ""},
	} {
		announcer := discovery.Server{URL: tc.announcer, Settings: discovery.Settings{TLSName: tc.itsName}}
		got, _ := gossip.Servers(infogossip.Policy{}, announcer, []string{tc.entry})
		require.Len(t, got, 1)
		assert.Equal(t, tc.want, got[0].Settings.TLSName, "%+v", tc)
	}
}
