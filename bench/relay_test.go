package bench

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/program"
	"github.com/natscout/natscout/relay"
)

func relayScenarios() []scenario {
	all := []scenario{{
		name: "relay, round trip", figures: []figure{{unit: "µs", paired: true}}, turns: steadyTurns, start: throughProxies(roundTrips),
	}}
	for _, l := range []load{
		{name: "128 B published", size: 128},
		{name: "16 KiB published", size: 16 << 10},
		{name: "128 B delivered", size: 128, deliver: true},
		{name: "16 KiB delivered", size: 16 << 10, deliver: true},
	} {
		all = append(all, scenario{name: "relay, " + l.name, figures: throughput, turns: steadyTurns, start: throughProxies(l.pump)})
	}
	return all
}

// throughProxies measures two plain connections that take the contender's way.
func throughProxies(prepare preparer) func(*testing.T) trial {
	return func(t *testing.T) trial {
		s := testbed.StartServer(t)
		r, err := relay.Listen(t.Context(), relay.Config{Upstream: failover.Config{Backends: []discovery.Backend{static.New(s.URL())}}})
		require.NoError(t, err)
		t.Cleanup(func() { _ = r.Close() })
		urls := map[kind]string{kindNatscout: r.URL(), kindStock: s.URL(), kindTuned: startTCPProxy(t, s.HostPort())}
		return func(t *testing.T, c contender, _ int) []float64 {
			return prepare(t, connectPlain(t, urls[c.kind]), connectPlain(t, urls[c.kind])).warm(t)
		}
	}
}

func startTCPProxy(t *testing.T, target string) (url string) {
	nginx, module := filepath.Join(program.Tools(), "bin", "nginx"), filepath.Join(program.Tools(), "bin", "ngx_stream_module.so")
	_, noNginx := os.Stat(nginx)
	if _, noModule := os.Stat(module); noNginx != nil || noModule != nil {
		fmt.Println(noteRow(t.Name(), "the proxy is io.Copy"))
		return testbed.StartPeer(t, func(client net.Conn) { copyBothWays(client, target) }).URL()
	}

	url, dir := testbed.DeadURL(t), t.TempDir()
	address, file := strings.TrimPrefix(url, "nats://"), filepath.Join(dir, "nginx.conf")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `load_module %s; daemon off; master_process off; pid nginx.pid;
		events {} stream { server { listen %s; proxy_pass %s; } }`, module, address, target), 0o600))
	program.Start(t, exec.CommandContext(t.Context(), nginx, "-p", dir, "-e", "stderr", "-c", file))
	testbed.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, "nginx did not start")
	return url
}

func copyBothWays(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return // The client's connect fails.
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
