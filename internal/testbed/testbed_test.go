package testbed_test

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, url string, opts ...nats.Option) (*nats.Conn, error) {
	t.Helper()
	nc, err := nats.Connect(url, append(opts, nats.NoReconnect(), nats.Timeout(testbed.Patience))...)
	if err == nil {
		t.Cleanup(nc.Close)
	}
	return nc, err
}

func TestServerOptionsAdmitOnlyTheRightClient(t *testing.T) {
	ca, op := testbed.NewCA(t), testbed.NewOperator(t)
	user := op.NewUser()
	key, err := nkeys.FromSeed([]byte(user.Seed))
	require.NoError(t, err)
	public, err := key.PublicKey()
	require.NoError(t, err)
	trust := nats.RootCAs(ca.File())

	for name, tc := range map[string]struct {
		server testbed.Option
		client []nats.Option // the last one is what makes the difference
	}{
		"password":   {testbed.UserPassword("u", "p"), []nats.Option{nats.UserInfo("u", "p")}},
		"token":      {testbed.Token("t"), []nats.Option{nats.Token("t")}},
		"nkey":       {testbed.NKey(public), []nats.Option{nats.Nkey(public, key.Sign)}},
		"jwt":        {op.Option(), []nats.Option{nats.UserJWTAndSeed(user.JWT, user.Seed)}},
		"creds":      {op.Option(), []nats.Option{nats.UserCredentialBytes(user.Creds())}},
		"tls":        {testbed.TLS(ca.ServerConfig()), []nats.Option{nats.Secure(ca.ClientConfig())}},
		"tls first":  {testbed.TLSFirst(ca.ServerConfig()), []nats.Option{nats.TLSHandshakeFirst(), trust}},
		"mutual tls": {testbed.TLS(ca.MutualConfig()), []nats.Option{trust, nats.ClientCert(ca.IssueFiles("client"))}},
	} {
		t.Run(name, func(t *testing.T) {
			s := testbed.StartServer(t, tc.server)
			_, err := connect(t, s.URL(), tc.client...)
			require.NoError(t, err)
			last := len(tc.client) - 1
			_, err = connect(t, s.URL(), tc.client[:last:last]...)
			require.Error(t, err)
		})
	}
}

func TestCertificateHoldsOnlyItsNames(t *testing.T) {
	ca := testbed.NewCA(t)
	s := testbed.StartServer(t, testbed.TLS(ca.ServerConfig("nats.test")))
	_, err := connect(t, s.URL(), nats.Secure(ca.ClientConfig()))
	var verification *tls.CertificateVerificationError
	require.ErrorAs(t, err, &verification)
}

func TestLameDuckTellsClients(t *testing.T) {
	s := testbed.StartServer(t)
	told := make(chan string, 1)
	nc, err := connect(t, s.URL(), nats.LameDuckModeHandler(func(nc *nats.Conn) { told <- nc.ConnectedServerId() }))
	require.NoError(t, err)
	require.NoError(t, nc.Flush())
	s.LameDuck()
	require.Equal(t, s.ID(), testbed.Receive(t, told))
}

func TestClusterFollowsItsNodes(t *testing.T) {
	c := testbed.StartCluster(t, 3)
	nodes := c.Servers()
	nc, err := connect(t, nodes[2].URL())
	require.NoError(t, err)
	require.ElementsMatch(t, c.URLs(), nc.Servers())
	require.Same(t, nodes[2], c.ByID(nc.ConnectedServerId()))
	require.Nil(t, c.ByID("unknown"))

	nodes[0].Stop()
	added := c.Add(testbed.Name("added"))
	require.Equal(t, []string{nodes[1].URL(), nodes[2].URL(), added.URL()}, c.URLs())
	require.Equal(t, "added", added.Name())
	require.Equal(t, 2, added.NumRemotes())

	nodes[0].Restart()
	require.Equal(t, 3, nodes[0].NumRemotes())
}

func TestARestartedNodeKnowsItsPeersSubscriptions(t *testing.T) {
	c := testbed.StartSplitCluster(t, 3)
	nc, err := connect(t, c.Nodes[1].URL())
	require.NoError(t, err)
	_, err = nc.SubscribeSync("news")
	require.NoError(t, err)
	testbed.Eventually(t, func() bool { return c.Nodes[2].GlobalAccount().SubscriptionInterest("news") })
	c.LagBetween(c.Nodes[0], c.Nodes[1], 50*time.Millisecond)

	// Which end of a route is the first to list it depends on which has dialled.
	for range 3 {
		c.Nodes[0].Restart()
		c.AwaitMesh(t)
		require.True(t, c.Nodes[0].GlobalAccount().SubscriptionInterest("news"))
	}
}

func TestJetStreamClusterReplicates(t *testing.T) {
	c := testbed.StartCluster(t, 3, testbed.JetStream(t))
	nc, err := connect(t, c.URLs()[0])
	require.NoError(t, err)
	js, err := nc.JetStream(nats.MaxWait(testbed.Patience))
	require.NoError(t, err)
	info, err := js.AddStream(&nats.StreamConfig{Name: "s", Replicas: 3})
	require.NoError(t, err)
	require.Len(t, info.Cluster.Replicas, 2)
}

func TestDeadURLRefuses(t *testing.T) {
	_, err := net.Dial("tcp", strings.TrimPrefix(testbed.DeadURL(t), "nats://"))
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestPeerStaysUntilTheClientCloses(t *testing.T) {
	p := testbed.StartPeer(t, func(c net.Conn) { _, _ = io.WriteString(c, "hello") })
	conn := dial(t, p.HostPort())
	expect(t, conn, "hello")
	expectSilence(t, conn)
	require.Equal(t, 1, p.Open())
	conn.Close()
	testbed.Eventually(t, func() bool { return p.Open() == 0 })
	require.Equal(t, 1, p.Accepted())
}
