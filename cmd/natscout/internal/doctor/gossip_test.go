package doctor

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

func TestTheServerThatAdvertisesABadAddressIsNamed(t *testing.T) {
	dead := stopped(t)
	c := testbed.StartCluster(t, 1, testbed.LeafPort(t))
	good, bad := c.Servers()[0], c.Add(func(o *server.Options) {
		o.ClientAdvertise, o.LeafNode.Advertise = dead.HostPort(), dead.HostPort()
	})
	for name, tt := range map[string]struct {
		good, bad string
		leaf      bool
	}{
		"client":    {good.URL(), bad.URL(), false},
		"leaf node": {good.LeafURL(), bad.LeafURL(), true},
	} {
		t.Run(name, func(t *testing.T) {
			announced := func(urls ...string) (last Server) {
				testbed.Eventually(t, func() bool {
					r, err := Examine(t.Context(), Options{Config: from(static.New(urls...)), Timeout: testbed.Patience, Leaf: tt.leaf})
					require.NoError(t, err)
					last = r.Servers[len(r.Servers)-1]
					return len(last.AnnouncedBy) == len(urls) && last.URL == dead.URL()
				})
				return last
			}
			got := announced(tt.good, tt.bad)
			assert.Equal(t, []string{"n1 at " + tt.good, "n2 at " + tt.bad}, got.AnnouncedBy)
			assert.Equal(t, "n2 at "+tt.bad, got.AdvertisedBy)
			assert.Contains(t, requireFault(t, got, AdvertisedUnreachable).Cause, "The server n2 at "+tt.bad+" announces")

			got = announced(tt.good)
			assert.Empty(t, got.AdvertisedBy, "n1 only passes the address on")
			assert.Contains(t, requireFault(t, got, AdvertisedUnreachable).Cause, "announced by n1 at "+tt.good)
		})
	}
}

func TestMalformedGossipIsReported(t *testing.T) {
	peer := testbed.StartPeer(t, func(c net.Conn) {
		fmt.Fprint(c, `INFO {"connect_urls":["app:s3cret@127.0.0.1:1"]}`+"\r\nPONG\r\nPONG\r\n")
		_, _ = io.Copy(io.Discard, c)
	})
	r := examine(t, from(static.New(peer.URL())))
	require.Len(t, r.Servers, 1)
	require.Equal(t, []Code{GossipMalformed}, codes(r.Servers[0].Findings))
	assert.Contains(t, r.Servers[0].Findings[0].Cause, "connect_urls[0]")
	assert.NotContains(t, r.Servers[0].Findings[0].Cause, "s3cret")
}

func TestGossipPolicyApplies(t *testing.T) {
	c := testbed.StartCluster(t, 2, testbed.WebSocket(t))
	proxied := "ws://" + testbed.StartProxy(t, c.Servers()[0].WebSocketHostPort()).HostPort()
	for name, tt := range map[string]struct {
		url     string
		policy  infogossip.Policy
		servers int
	}{
		"off":                    {c.URLs()[0], infogossip.Policy{Mode: infogossip.Off}, 1},
		"off behind a proxy":     {proxied, infogossip.Policy{Mode: infogossip.Off}, 1},
		"equal":                  {c.URLs()[0], infogossip.Policy{Mode: infogossip.Equal}, 2},
		"filter":                 {c.URLs()[0], infogossip.Policy{Filter: func(discovery.Server) bool { return false }}, 1},
		"rewrite behind a proxy": {proxied, infogossip.Policy{Rewrite: func(s discovery.Server) discovery.Server { return s }}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := from(static.New(tt.url))
			cfg.Gossip = tt.policy
			r := examine(t, cfg)
			assert.Len(t, r.Servers, tt.servers)
			assert.Empty(t, r.Servers[0].Findings)
		})
	}
}

// startOldCluster returns the URLs of two nats-servers 2.9 that require TLS.
func startOldCluster(t *testing.T, ca *testbed.CA) (urls []string) {
	cert, key := ca.IssueFiles()
	routes := []string{testbed.DeadURL(t), testbed.DeadURL(t)}
	for _, route := range routes {
		url, file := testbed.DeadURL(t), filepath.Join(t.TempDir(), "server.conf")
		require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `listen: %q
			tls {cert_file: %q, key_file: %q}
			cluster {name: old, listen: %q, routes: [%q]}`,
			strings.TrimPrefix(url, "nats://"), cert, key, strings.TrimPrefix(route, "nats://"), routes[0]), 0o600))
		p := program.Start(t, exec.CommandContext(t.Context(), program.Find(t, "nats-server-2.9"), "-c", file))
		testbed.Eventually(t, func() bool { return strings.Contains(p.Output(), "Listening for route connections") })
		urls = append(urls, url)
	}
	return urls
}

func TestOldTLSServerGivesNoGossipAtLogin(t *testing.T) {
	ca := testbed.NewCA(t) // Its certificates last a day, which gives a note.
	urls := startOldCluster(t, ca)
	// A server does send an INFO to a client whose login overlaps a change of the cluster.
	quiet := func(mode infogossip.Mode, urls ...string) (r *Report) {
		cfg := from(static.New(urls...))
		cfg.Defaults.TLS, cfg.Gossip.Mode = ca.ClientConfig(), mode
		testbed.Eventually(t, func() bool {
			r = examine(t, cfg)
			return r.Servers[0].Connected() && r.Servers[len(urls)-1].Connected() && !r.Servers[0].Announced
		})
		return r
	}

	r := quiet(infogossip.Fallback, urls[0])
	require.Len(t, r.Servers, 1)
	require.Equal(t, []Code{CertExpiring, NoGossipAtLogin}, codes(r.Servers[0].Findings))
	assert.Contains(t, r.Servers[0].Findings[1].Cause, "version 2.9.")
	assert.Equal(t, Degraded, r.Verdict)

	r = quiet(infogossip.Fallback, urls...)
	assert.Equal(t, []Code{CertExpiring, NoGossipAtLogin}, codes(r.Servers[0].Findings))
	assert.Equal(t, Healthy, r.Verdict, "clients that have the whole list miss nothing")

	assert.Equal(t, []Code{CertExpiring}, codes(quiet(infogossip.Off, urls[0]).Servers[0].Findings))
}

func TestCurrentTLSServerGossipsAtLogin(t *testing.T) {
	ca := testbed.NewCA(t)
	cfg := from(static.New(testbed.StartCluster(t, 2, testbed.TLS(ca.ServerConfig())).URLs()[0]))
	cfg.Defaults.TLS = ca.ClientConfig()
	r := examine(t, cfg)
	assert.Len(t, r.Servers, 2)
	assert.Equal(t, []Code{CertExpiring}, codes(r.Servers[0].Findings))
}
