package discovery_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/discovery/dns"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/discovery/file"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/dnsbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/natsconn"
)

// registry is a real registry of any kind, and its backend.
type registry struct {
	backend discovery.Backend
	list    func(urls []string)
	stop    func()
}

var registries = map[string]func(*testing.T) registry{
	"etcd": func(t *testing.T) registry {
		e := etcdbed.Start(t)
		return registry{
			backend: etcd.New(e.Client(), "/nats", etcd.RereadEvery(100*time.Millisecond), etcd.RequestTimeout(time.Second)),
			list: func(urls []string) {
				for i, url := range urls {
					e.Put(fmt.Sprint("/nats/n", i), url)
				}
			},
			stop: e.Stop,
		}
	},
	"consul": func(t *testing.T) registry {
		agent := consulbed.Start(t)
		return registry{
			backend: consul.New(agent.Client(), "nats"),
			list: func(urls []string) {
				var servers []discovery.Server
				for _, url := range urls {
					servers = append(servers, discovery.Server{URL: url})
				}
				agent.Set("nats", servers)
			},
			stop: agent.Stop,
		}
	},
	"dns": func(t *testing.T) registry {
		const name, target = "_nats._tcp.cluster.test.", "node.cluster.test."
		server := dnsbed.Start(t)
		server.SetHost(target, "127.0.0.1")
		return registry{
			backend: dns.SRV(name, dns.Resolver(server.Resolver()), dns.PollEvery(100*time.Millisecond)),
			list: func(urls []string) {
				var records []net.SRV
				for _, url := range urls {
					records = append(records, net.SRV{Target: target, Port: netip.MustParseAddrPort(strings.TrimPrefix(url, "nats://")).Port()})
				}
				server.SetSRV(name, records)
			},
			stop: server.Stop,
		}
	},
	"file": func(t *testing.T) registry {
		path := filepath.Join(t.TempDir(), "servers")
		return registry{
			backend: file.New(path),
			list: func(urls []string) {
				require.NoError(t, os.WriteFile(path, []byte(strings.Join(urls, "\n")+"\n"), 0o600))
			},
			stop: func() { require.NoError(t, os.Remove(path)) },
		}
	},
}

func TestEveryBackendCarriesAClientThroughItsBadDays(t *testing.T) {
	for name, start := range registries {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, old := start(t), testbed.StartCluster(t, 3)
			r.list(old.URLs())
			c, err := natsconn.Connect(t.Context(), natsconn.Config{
				Backends: []discovery.Backend{r.backend},
				Gossip:   infogossip.Policy{Mode: infogossip.Off}, // only the registry knows the way
			})
			require.NoError(t, err)
			t.Cleanup(c.Close)
			_, err = c.Subscribe("echo", func(m *nats.Msg) { _ = m.Respond(nil) })
			require.NoError(t, err)
			servedBy := func(servers []*testbed.Server) {
				t.Helper()
				testbed.Eventually(t, func() bool {
					return slices.ContainsFunc(servers, func(s *testbed.Server) bool { return s.ID() == c.ConnectedServerId() })
				})
				_, err := c.Request("echo", nil, testbed.Patience)
				require.NoError(t, err)
			}
			servedBy(old.Servers())

			// The whole cluster is replaced.
			for _, s := range old.Servers() {
				s.Stop()
			}
			next := testbed.StartCluster(t, 3)
			r.list(next.URLs())
			servedBy(next.Servers())
			testbed.Eventually(t, func() bool {
				known := strings.Join(c.Servers(), " ")
				return !slices.ContainsFunc(next.Servers(), func(s *testbed.Server) bool {
					_, port, _ := net.SplitHostPort(s.HostPort())
					return !strings.Contains(known, ":"+port)
				})
			}, "the list has all the new servers")

			// The registry goes away. The client stays, and can still fail over.
			current, reconnects := next.ByID(c.ConnectedServerId()), c.Stats().Reconnects
			r.stop()
			testbed.Eventually(t, func() bool { return c.Snapshot().Backends[0].Stale })
			servedBy([]*testbed.Server{current})
			assert.Equal(t, reconnects, c.Stats().Reconnects)
			current.Stop()
			servedBy(next.Servers())
		})
	}
}
