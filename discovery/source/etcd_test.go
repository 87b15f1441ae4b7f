package source_test

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

func TestEtcdEndpoints(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	e.Put("/nats/a", "nats://a:1")
	e.Put("bare/b", "nats://b:1")
	dead := strings.TrimPrefix(testbed.DeadURL(t), "nats://")

	want := []string{"nats://a:1"}
	assert.Equal(t, want, urls(t, open(t, nil, "etcd://"+dead+","+e.Endpoint()+"/nats")))
	assert.Equal(t, want, urls(t, open(t, env{"ETCDCTL_ENDPOINTS": dead}, "etcd://"+e.Endpoint()+"/nats")))
	assert.Equal(t, want, urls(t, open(t, env{"ETCDCTL_ENDPOINTS": "http://" + dead + ", http://" + e.Endpoint()}, "etcd:///nats")))
	assert.Equal(t, want, urls(t, open(t, nil, "etcd://unneeded:login@"+e.Endpoint()+"/nats")))
	assert.Equal(t, []string{"nats://b:1"}, urls(t, open(t, nil, "etcd://"+e.Endpoint()+"?prefix=bare")))

	_, err := firstList(t, open(t, nil, "etcd://u:hunter2@"+dead+"/nats?request_timeout=50ms"))
	require.ErrorContains(t, err, dead)
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestEtcdLogin(t *testing.T) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { testEtcdLogin(t, "") })
	t.Run("installed", func(t *testing.T) { testEtcdLogin(t, program.Find(t, "etcd")) })
}

func testEtcdLogin(t *testing.T, path string) {
	t.Parallel()
	e := etcdbed.Start(t, etcdbed.Program(path), etcdbed.TokenTTL(2*time.Second))
	e.Put("/nats/a", "nats://a:1")
	ctx, admin := t.Context(), e.Client()
	_, err := admin.UserAdd(ctx, "root", "hunter2")
	require.NoError(t, err)
	_, err = admin.RoleAdd(ctx, "root")
	require.NoError(t, err)
	_, err = admin.UserGrantRole(ctx, "root", "root")
	require.NoError(t, err)
	_, err = admin.AuthEnable(ctx)
	require.NoError(t, err)

	raw, want := "etcd://"+e.Endpoint()+"/nats", []string{"nats://a:1"}
	_, err = firstList(t, open(t, env{"ETCDCTL_USER": "root:hunter3"}, raw))
	require.ErrorContains(t, err, "authentication failed")
	assert.NotContains(t, err.Error(), "hunter3")

	assert.Equal(t, want, urls(t, open(t, env{"ETCDCTL_USER": "root:hunter2"}, raw)))
	assert.Equal(t, want, urls(t, open(t, env{"ETCDCTL_USER": "root", "ETCDCTL_PASSWORD": "hunter2"}, raw)))
	testbed.Eventually(t, func() bool { // a token may expire before a busy machine uses it
		login, err := admin.Authenticate(ctx, "root", "hunter2")
		require.NoError(t, err)
		servers, _ := firstList(t, open(t, env{"ETCDCTL_AUTH_JWT_TOKEN": login.Token}, raw))
		return len(servers) == 1
	})
	raw = "etcd://root:hunter2@" + e.Endpoint() + "/nats"
	reader := open(t, env{"ETCDCTL_USER": "other:wrong"}, raw)

	states, stop := register(t, open(t, nil, raw), "nats://b:1")
	assert.Equal(t, discovery.StateListed, testbed.Receive(t, states))
	assert.Equal(t, []string{"nats://a:1", "nats://b:1"}, urls(t, reader))

	// Once a later token has expired, so have those of the sources.
	login, err := admin.Authenticate(ctx, "root", "hunter2")
	require.NoError(t, err)
	later := etcdbed.Connect(t, clientv3.Config{Endpoints: []string{e.Endpoint()}, Token: login.Token})
	testbed.Eventually(t, func() bool {
		_, err := later.Get(ctx, "/nats/a")
		return err != nil
	})
	require.NoError(t, stop())
	assert.Equal(t, want, urls(t, reader))
}

func TestEtcdRegisterWaitsForEtcd(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	e.Stop()
	states, stop := register(t, open(t, nil, "etcd://u:p@"+e.Endpoint()+"/nats"), "nats://a:1")
	assert.Equal(t, discovery.StateUnknown, testbed.Receive(t, states))
	e.Restart()
	assert.Equal(t, discovery.StateListed, testbed.Receive(t, states))
	require.NoError(t, stop())
}

func TestEtcdTLS(t *testing.T) {
	t.Parallel()
	e, ca := etcdbed.Start(t), testbed.NewCA(t)
	e.Put("/nats/a", "nats://a:1")
	cfg := ca.MutualConfig()
	cfg.NextProtos = []string{"h2"}
	front := testbed.StartPeer(t, func(conn net.Conn) {
		defer conn.Close()
		back, err := new(net.Dialer).DialContext(t.Context(), "tcp", e.Endpoint())
		if err != nil {
			return
		}
		secured, done := tls.Server(conn, cfg), make(chan struct{})
		go func() {
			defer close(done)
			_, _ = io.Copy(secured, back)
		}()
		_, _ = io.Copy(back, secured)
		_ = back.Close()
		<-done
	}).HostPort()

	cert, key := ca.IssueFiles()
	files, want := env{"ETCDCTL_CACERT": ca.File(), "ETCDCTL_CERT": cert, "ETCDCTL_KEY": key}, []string{"nats://a:1"}
	assert.Equal(t, want, urls(t, open(t, files, "etcd://"+front+"/nats")))
	assert.Equal(t, want, urls(t, open(t, nil, "etcd+tls://"+front+"/nats?cacert="+ca.File()+"&cert="+cert+"&key="+key)))

	for raw, cause := range map[string]string{
		front + "/nats?cacert=" + testbed.NewCA(t).File() + "&": "unknown authority",
		e.Endpoint() + "/nats?":                                 "handshake failed",
	} {
		s := open(t, files, "etcd+tls://"+raw+"request_timeout=200ms")
		testbed.Eventually(t, func() bool { // a slow handshake may outlast a read
			_, err := firstList(t, s)
			require.Error(t, err)
			return strings.Contains(err.Error(), cause)
		}, cause)
	}
}
