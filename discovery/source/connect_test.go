package source_test

import (
	"context"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/source"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/dnsbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/natsconn"
)

func connect(t *testing.T, sources string, opts ...nats.Option) *natsconn.Conn {
	t.Helper()
	nc, err := source.Connect(t.Context(), sources, natsconn.Config{}, opts...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

func awaitNoClients(t *testing.T) {
	t.Helper()
	testbed.Eventually(t, func() bool { return source.OpenClients() == 0 }, "open clients")
}

// redirect takes every dial to one address.
type redirect string

func (r redirect) Dial(network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(context.Background(), network, string(r))
}

func TestConnectReadsAListAsConnectURLDoes(t *testing.T) {
	server := testbed.StartServer(t, testbed.UserPassword("u", "p"))
	opts := []nats.Option{nats.UserInfo("u", "p"), nats.SetCustomDialer(redirect(server.HostPort())), nats.SkipHostLookup(), nats.DontRandomize()}
	for raw, mustConnect := range map[string]bool{
		"": true, " , ": true, "a:1": true, "nats://a:1, b:2,": true, "NATS://u:p@a": true, "file:4222": true, "consul:8500": true,
		"nats://u:wrong@a": false, "a:x": false, "tcp://a:1": false, "nats://a:1/app": false, ":4222": false, "unix:///no/socket": false,
	} {
		t.Run(raw, func(t *testing.T) {
			want, wantErr := natsconn.ConnectURL(raw, opts...)
			t.Cleanup(want.Close)
			got, err := source.Connect(t.Context(), raw, natsconn.Config{}, opts...)
			t.Cleanup(got.Close)
			if wantErr != nil && !mustConnect {
				require.EqualError(t, err, wantErr.Error())
				return
			}
			require.NoError(t, wantErr)
			require.NoError(t, err)
			assert.Equal(t, want.ConnectedUrl(), got.ConnectedUrl())
			assert.Equal(t, want.Servers(), got.Servers())
		})
	}
}

func TestConnectWithASchemeAloneReadsNATSURL(t *testing.T) {
	server := testbed.StartServer(t)
	t.Setenv("NATS_URL", server.URL())
	assert.Equal(t, server.URL(), connect(t, "nats://").ConnectedUrl())

	assert.Equal(t, []string{"tls://127.0.0.1"}, urls(t, open(t, env{"NATS_URL": "tls://"}, "tls://")))
}

func TestConnectKeepsTheConfigsBackends(t *testing.T) {
	server, dead := testbed.StartServer(t), testbed.DeadURL(t)
	backends := append(make([]discovery.Backend, 0, 2), static.New(server.URL()))
	for raw, want := range map[string][]string{
		"":   {server.URL()},
		dead: {server.URL(), dead},
		"file://" + write(t, filepath.Join(t.TempDir(), "servers"), dead): {server.URL(), dead},
	} {
		nc, err := source.Connect(t.Context(), raw, natsconn.Config{Backends: backends})
		require.NoError(t, err)
		testbed.Eventually(t, func() bool { return len(nc.Servers()) == len(want) })
		assert.ElementsMatch(t, want, nc.Servers())
		nc.Close()
		assert.Nil(t, backends[:2][1], "the caller's slice was written to")
	}
}

func TestConnectRefusesABadSource(t *testing.T) {
	for raw, want := range map[string]string{
		"consul://u:hunter2@a/s?token=hunter2&x=y": `unknown parameter "x"`,
		"etcd://u:hunter2@a/p,nats://b":            "more than one URL",
		"nats://u:hunter2@a,etcd://b/p":            "the scheme must be",
		"etcd://":                                  "names no prefix",
	} {
		_, err := source.Connect(t.Context(), raw, natsconn.Config{})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestConnectOwnsTheClient(t *testing.T) {
	server, agent, e, resolver := testbed.StartServer(t), consulbed.Start(t), etcdbed.Start(t), dnsbed.Start(t)
	agent.Set("nats", []discovery.Server{{URL: server.URL()}})
	e.Put("/nats/a", server.URL())
	resolver.SetHost("nats.test.", "127.0.0.1")
	_, port, _ := net.SplitHostPort(server.HostPort())

	for name, raw := range map[string]string{
		"consul": "consul://" + agent.Addr() + "/nats",
		"etcd":   " ETCD://u:p@" + e.Endpoint() + "/nats\n",
		"dns":    "dns://nats.test.:" + port + "?server=" + resolver.Addr(),
		"file":   "file://" + write(t, filepath.Join(t.TempDir(), "servers"), server.URL()),
	} {
		nowhere := nats.SetCustomDialer(redirect(testbed.DeadURL(t)[len("nats://"):]))
		for ending, end := range map[string]func(t *testing.T){
			"outer Close": func(t *testing.T) { connect(t, raw).Close() },
			"inner Close": func(t *testing.T) {
				nc := connect(t, raw, nats.NoCallbacksAfterClientClose())
				nc.SetClosedHandler(nil)
				assert.Equal(t, 1, source.OpenClients())
				nc.Conn.Close()
			},
			"Drain": func(t *testing.T) { require.NoError(t, connect(t, raw).Drain()) },
			"giving up": func(t *testing.T) {
				doomed := testbed.StartServer(t)
				nc := connect(t, raw, nats.SetCustomDialer(redirect(doomed.HostPort())), nats.MaxReconnects(1), nats.ReconnectWait(time.Millisecond))
				doomed.Stop()
				testbed.Eventually(t, nc.IsClosed)
			},
			"inner Close before the first connect": func(t *testing.T) {
				connect(t, raw, nowhere, nats.RetryOnFailedConnect(true)).Conn.Close()
			},
			"a failed connect": func(t *testing.T) {
				_, err := source.Connect(t.Context(), raw, natsconn.Config{}, nowhere)
				require.ErrorContains(t, err, "refused")
			},
		} {
			t.Run(name+"/"+ending, func(t *testing.T) {
				awaitNoClients(t)
				before := goleak.IgnoreCurrent()
				end(t)
				awaitNoClients(t)
				require.EventuallyWithT(t, func(c *assert.CollectT) {
					assert.NoError(c, goleak.Find(before))
				}, testbed.Patience, time.Millisecond)
			})
		}
	}
}
