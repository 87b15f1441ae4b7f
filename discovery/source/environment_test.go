package source_test

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/source"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

// variablesRead returns the names that opening raw looks up.
func variablesRead(t *testing.T, raw string) (names []string) {
	s, err := source.Schemes(func(name string) string {
		names = append(names, name)
		return ""
	}).Open(raw)
	require.NoError(t, err)
	require.NoError(t, s.Close())
	return names
}

func TestEveryVariableOfConsulsClientIsRead(t *testing.T) {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "github.com/hashicorp/consul/api").Output()
	require.NoError(t, err)
	code, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "api.go"))
	require.NoError(t, err)
	names := regexp.MustCompile(`= "(CONSUL_\w+)"`).FindAllStringSubmatch(string(code), -1)
	require.NotEmpty(t, names)

	read := variablesRead(t, "consul+tls:///nats")
	for _, name := range names {
		if !strings.HasPrefix(name[1], "CONSUL_GRPC_") { // for Envoy
			assert.Contains(t, read, name[1])
		}
	}
}

func TestUnrelatedVariablesAreHarmless(t *testing.T) {
	t.Parallel()
	agent, e := consulbed.Start(t), etcdbed.Start(t)
	want := []string{"nats://127.0.0.2:1"}
	agent.Set("nats", []discovery.Server{{URL: want[0]}})
	e.Put("/nats/a", want[0])
	dead := testbed.DeadURL(t)
	vars := env{
		"CONSUL_PORT": dead, "CONSUL_SERVICE_HOST": "127.0.0.1", "CONSUL_PORT_8500_TCP": dead, "CONSUL_HTTP_PORT": dead,
		"CONSUL_GRPC_ADDR": dead, "CONSUL_GRPC_CACERT": "missing", "CONSUL_LICENSE": "x",
		"ETCDCTL_API": "3", "ETCDCTL_WRITE_OUT": "json", "ETCDCTL_HEX": "true", "ETCDCTL_DEBUG": "true",
		"ETCDCTL_INSECURE_TRANSPORT": "true", "ETCDCTL_INSECURE_DISCOVERY": "false",
		// The URL's host overrides these.
		"ETCDCTL_DISCOVERY_SRV": "etcd.test", "ETCDCTL_DISCOVERY_SRV_NAME": "x", "ETCDCTL_PEERS": dead, "ETCDCTL_ENDPOINT": dead,
	}
	assert.Equal(t, want, urls(t, open(t, vars, "consul://"+agent.Addr()+"/nats")))
	assert.Equal(t, want, urls(t, open(t, vars, "etcd://"+e.Endpoint()+"/nats")))
}

func TestVariablesAreRefusedByName(t *testing.T) {
	for _, name := range []string{
		"ETCDCTL_INSECURE_TRANSPORT", "ETCDCTL_INSECURE_SKIP_TLS_VERIFY", "ETCDCTL_DIAL_TIMEOUT", "ETCDCTL_COMMAND_TIMEOUT",
		"ETCDCTL_KEEPALIVE_TIME", "ETCDCTL_KEEPALIVE_TIMEOUT", "ETCDCTL_MAX_REQUEST_BYTES", "ETCDCTL_MAX_RECV_BYTES",
		"ETCDCTL_DISCOVERY_SRV", "ETCDCTL_ENDPOINT", "ETCDCTL_PEERS", "ETCDCTL_CA_FILE", "ETCDCTL_CERT_FILE", "ETCDCTL_KEY_FILE",
		"ETCDCTL_USERNAME", "CONSUL_HTTP_SSL", "CONSUL_HTTP_SSL_VERIFY",
	} {
		raw := "etcd:///p"
		if strings.HasPrefix(name, "CONSUL") {
			raw = "consul:///s"
		}
		_, err := env{name: "hunter2"}.table().Open(raw)
		require.ErrorContains(t, err, name+" ")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestEtcdInsecureTransportOffMeansTLS(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	e.Put("/nats/a", "nats://a:1")
	front := testbed.StartProxy(t, e.Endpoint())
	front.Record()
	_, err := firstList(t, open(t, env{"ETCDCTL_INSECURE_TRANSPORT": " False\r"}, "etcd://"+front.HostPort()+"/nats"))
	require.Error(t, err)
	require.NotEmpty(t, front.Sent())
	assert.EqualValues(t, 22, front.Sent()[0], "a TLS handshake record")
}

func TestEtcdLimits(t *testing.T) {
	t.Parallel()
	e, silent := etcdbed.Start(t), testbed.StartSilent(t)
	e.Put("/nats/a", "nats://a:1")
	raw, hung := "etcd://"+e.Endpoint()+"/nats", "etcd://"+silent.HostPort()+"/nats"
	for _, c := range []struct{ name, value, raw, want string }{
		{"ETCDCTL_MAX_RECV_BYTES", "5", raw, "received message larger than max"},
		{"ETCDCTL_MAX_REQUEST_BYTES", "5", raw, "send message larger than max"},
		{"ETCDCTL_COMMAND_TIMEOUT", "1ns", raw, "deadline exceeded"},
		{"ETCDCTL_DIAL_TIMEOUT", "50ms", hung + "?request_timeout=3s", "server preface"},
	} {
		_, err := firstList(t, open(t, env{c.name: c.value}, c.raw))
		require.ErrorContains(t, err, c.want, c.name)
	}
	assert.Len(t, urls(t, open(t, env{"ETCDCTL_COMMAND_TIMEOUT": "1ns"}, raw+"?request_timeout=30s")), 1)
}

// serveSocket passes the connections to a Unix socket on to target.
func serveSocket(t *testing.T, path, target string, cfg *tls.Config) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", path)
	require.NoError(t, err)
	if cfg != nil {
		listener = tls.NewListener(listener, cfg)
	}
	var wg sync.WaitGroup
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	wg.Go(func() {
		for {
			front, err := listener.Accept()
			if err != nil {
				return
			}
			back, err := new(net.Dialer).DialContext(t.Context(), "tcp", target)
			if err != nil {
				_ = front.Close()
				return
			}
			wg.Go(func() { pipe(front, back) })
			wg.Go(func() { pipe(back, front) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		wg.Wait()
	})
}

func TestUnixSockets(t *testing.T) {
	agent, e, ca := consulbed.Start(t), etcdbed.Start(t), testbed.NewCA(t)
	want := []string{"nats://127.0.0.2:1"}
	agent.Set("nats", []discovery.Server{{URL: want[0]}})
	e.Put("/nats/a", want[0])
	dir := t.TempDir()
	t.Chdir(dir)
	cfg := ca.ServerConfig("secure")
	cfg.NextProtos = []string{"h2"}
	serveSocket(t, "consul", agent.Addr(), nil)
	serveSocket(t, "etcd", e.Endpoint(), nil)
	serveSocket(t, "secure", e.Endpoint(), cfg)

	assert.Equal(t, want, urls(t, open(t, env{"CONSUL_HTTP_ADDR": "unix://" + dir + "/consul"}, "consul:///nats")))
	assert.Equal(t, want, urls(t, open(t, env{"ETCDCTL_ENDPOINTS": "unix://etcd"}, "etcd:///nats")))
	assert.Equal(t, want, urls(t, open(t, env{"ETCDCTL_ENDPOINTS": "unix://" + dir + "/etcd"}, "etcd:///nats")))
	assert.Equal(t, want, urls(t, open(t, env{"ETCDCTL_ENDPOINTS": "unixs://secure", "ETCDCTL_CACERT": ca.File()}, "etcd:///nats")))
}
