package dns_test

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/dns"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/dnsbed"
	"github.com/natscout/natscout/natsconn"
)

const (
	searchDomain  = "prod.svc.cluster.local"
	podResolvConf = "nameserver 127.0.0.1\nsearch " + searchDomain + " svc.cluster.local cluster.local\noptions ndots:5\n"
)

// inPod runs test with the resolv.conf of a Kubernetes pod. Go takes the search
// list from /etc/resolv.conf alone, so the test runs again in a child process
// that has a mount namespace of its own.
func inPod(t *testing.T, test func()) {
	const parentVariable = "NATSCOUT_TEST_PARENT_MOUNTS"
	mounts, err := os.Readlink("/proc/self/ns/mnt")
	require.NoError(t, err)
	if parent := os.Getenv(parentVariable); parent != "" {
		require.Equal(t, strconv.Itoa(os.Getppid()), os.Getenv(parentVariable+"_PID"))
		require.NotEqual(t, parent, mounts, "the machine's own resolv.conf must stay as it is")
		file := filepath.Join(t.TempDir(), "resolv.conf")
		require.NoError(t, os.WriteFile(file, []byte(podResolvConf), 0o600))
		require.NoError(t, syscall.Mount(file, "/etc/resolv.conf", "", syscall.MS_BIND, ""))
		test()
		return
	}

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout=2m")
	child.Env = append(os.Environ(), parentVariable+"="+mounts, parentVariable+"_PID="+strconv.Itoa(os.Getpid()))
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := child.CombinedOutput()
	if child.ProcessState == nil {
		t.Skipf("this system allows no user namespace: %v", err)
	}
	require.NoError(t, err, "%s", out)
	if strings.Contains(string(out), "--- SKIP") {
		t.Skipf("%s", out)
	}
	require.Contains(t, string(out), "--- PASS: "+t.Name())
}

func TestFinalDotSkipsTheSearchList(t *testing.T) {
	inPod(t, func() {
		const name = "n1.example"
		ca := testbed.NewCA(t)
		s := testbed.StartServer(t, testbed.TLS(ca.ServerConfig(name)))
		port := s.Addr().(*net.TCPAddr).Port
		hostPort := name + ".:" + strconv.Itoa(port)

		bed := dnsbed.Start(t)
		bed.SetHost(name, "127.0.0.1")
		bed.SetHost(name+"."+searchDomain, "127.0.0.2") // No server listens there.
		bed.SetSRV(service, []net.SRV{{Target: name, Port: uint16(port)}})
		hosts, err := bed.Resolver().LookupHost(t.Context(), name)
		require.NoError(t, err)
		require.Equal(t, []string{"127.0.0.2"}, hosts, "without the dot, the search list must win")

		connect := func(t *testing.T, b discovery.Backend) *natsconn.Conn {
			conn, err := natsconn.Connect(t.Context(), natsconn.Config{
				Backends: []discovery.Backend{b},
				Defaults: discovery.Settings{TLS: ca.ClientConfig(), Resolver: bed.Resolver()},
			})
			require.NoError(t, err)
			t.Cleanup(conn.Close)
			return conn
		}
		requireVerified := func(t *testing.T, conn *natsconn.Conn) {
			state, err := conn.TLSConnectionState()
			require.NoError(t, err)
			require.Equal(t, name, state.ServerName)
			require.NotEmpty(t, state.VerifiedChains)
		}

		record, err := discovery.ParseRecord([]byte(`{"url": "` + hostPort + `"}`))
		require.NoError(t, err)
		require.Equal(t, hostPort, record.Key())
		for kind, b := range map[string]discovery.Backend{
			"SRV":    dns.SRV(service, dns.Resolver(bed.Resolver())),
			"Host":   dns.Host(hostPort, dns.Resolver(bed.Resolver())),
			"static": static.New(hostPort),
			"record": static.Servers(record),
		} {
			t.Run(kind, func(t *testing.T) {
				conn := connect(t, b)
				require.Equal(t, s.ID(), conn.ConnectedServerId())
				requireVerified(t, conn)
			})
		}

		t.Run("gossip", func(t *testing.T) {
			cluster := testbed.StartCluster(t, 1, testbed.TLS(ca.ServerConfig("127.0.0.1")))
			announcer := cluster.Servers()[0]
			conn := connect(t, static.New(announcer.URL()))
			peer := cluster.Add(testbed.TLS(ca.ServerConfig(name)), func(o *server.Options) {
				o.ClientAdvertise = name + ".:" + strconv.Itoa(o.Port)
			})
			testbed.Eventually(t, func() bool { return len(conn.DiscoveredServers()) > 0 })
			announcer.Stop()
			testbed.Eventually(t, func() bool { return conn.ConnectedServerId() == peer.ID() })
			requireVerified(t, conn)
		})
	})
}

func TestShortNamesUseTheSearchList(t *testing.T) {
	inPod(t, func() {
		bed := dnsbed.Start(t)
		r := dns.Resolver(bed.Resolver())
		bed.SetHost("nats.prod", "127.0.0.3") // The search list comes before this one.
		bed.SetHost("nats.prod.svc.cluster.local", "127.0.0.2")
		bed.SetSRV("_nats._tcp.nats."+searchDomain, []net.SRV{{Target: "n1.example", Port: 4222}})
		assert.Equal(t, []string{"nats://127.0.0.2:4222"}, firstURLs(t, dns.Host("nats.prod", r)))
		assert.Equal(t, []string{"nats://n1.example.:4222"}, firstURLs(t, dns.SRV("_nats._tcp.nats", r)))

		// The short name does not exist by itself, which must not empty the list.
		bed.FailDomain("cluster.local")
		for _, b := range []discovery.Backend{dns.Host("nats", r), dns.SRV("_nats._tcp.nats", r)} {
			_, _, err := first(t, b)
			require.ErrorContains(t, err, "server misbehaving", b)
		}
	})
}

func TestConsulFromAPod(t *testing.T) {
	inPod(t, func() {
		s := testbed.StartServer(t)
		port := strconv.Itoa(s.Addr().(*net.TCPAddr).Port)
		for _, domain := range []string{"consul", "corp.example"} {
			agent := consulbed.Start(t, consulbed.DNS(domain))
			agent.Set("nats", []discovery.Server{{URL: s.URL()}})
			r := dns.Resolver(&net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, agent.DNSAddr())
			}})

			name := "nats.service." + domain
			for _, b := range []discovery.Backend{dns.SRV(name, r), dns.Host(name+":"+port, r)} {
				list, warnings, err := first(t, b)
				require.NoError(t, err, b)
				require.Len(t, list, 1, b)
				require.Empty(t, warnings, b)
				conn, err := natsconn.Connect(t.Context(), natsconn.Config{Backends: []discovery.Backend{b}})
				require.NoError(t, err, b)
				assert.Equal(t, s.ID(), conn.ConnectedServerId())
				conn.Close()
			}

			empty := "empty.service." + domain
			if domain != "consul" {
				empty += "."
			}
			assert.Empty(t, firstURLs(t, dns.SRV(empty, r)))
			assert.Empty(t, firstURLs(t, dns.Host(empty, r)))
		}
	})
}
