package natscouttest_test

import (
	"crypto/tls"
	"net"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natscouttest"
)

// silence is how long a test listens for what must not come.
const silence = 200 * time.Millisecond

// listedURL returns what the cluster's backend lists, in the form of Cluster.URL.
func listedURL(t *testing.T, c *natscouttest.Cluster) string {
	servers, err := discovery.RefreshFrom(c.Backend()).Refresh(t.Context(), discovery.RefreshRequest{})
	require.NoError(t, err)
	var urls []string
	for _, s := range servers {
		urls = append(urls, s.URL)
	}
	return strings.Join(urls, ",")
}

func TestTLSAndOptionsAdmitOnlyTheRightClient(t *testing.T) {
	t.Parallel()
	c := natscouttest.NewCluster(t, natscouttest.Config{TLS: true, Options: func(o *server.Options) { o.Authorization = "token" }})
	c.Replace()
	connectPlain(t, c.URL(), nats.RootCAs(c.CAFile()), nats.Token("token"))
	_, err := nats.Connect(c.URL(), nats.Secure(c.TLSConfig()))
	require.ErrorIs(t, err, nats.ErrAuthorization)
	_, err = nats.Connect(c.URL(), nats.Token("token"))
	var verification *tls.CertificateVerificationError
	require.ErrorAs(t, err, &verification)
}

func TestKillGivesNoWarningAndRestartUndoesIt(t *testing.T) {
	t.Parallel()
	c := natscouttest.NewCluster(t, natscouttest.Config{})
	s, closed := c.Server("n1"), make(chan struct{})
	var told atomic.Bool
	connectPlain(t, s.URL(), nats.NoReconnect(),
		nats.LameDuckModeHandler(func(*nats.Conn) { told.Store(true) }), nats.ClosedHandler(func(*nats.Conn) { close(closed) }))

	s.Kill()
	testbed.Receive(t, closed)
	assert.False(t, told.Load())
	assert.Equal(t, c.Server("n2").URL()+","+c.Server("n3").URL(), listedURL(t, c))
	_, err := nats.Connect(s.URL())
	require.ErrorIs(t, err, nats.ErrNoServers)

	s.Restart()
	assert.Equal(t, c.URL(), listedURL(t, c))
	awaitReply(t, connectPlain(t, s.URL()), connectPlain(t, c.Server("n2").URL()))
}

func TestLameDuckKeepsClientsForItsGraceAndReplaceGivesANewAddress(t *testing.T) {
	t.Parallel()
	c := natscouttest.NewCluster(t, natscouttest.Config{Options: testbed.LameDuckGrace(time.Second)})
	s, told := c.Server("n1"), make(chan string, 1)
	url, backend := s.URL(), discovery.RefreshFrom(c.Backend())
	nc := connectPlain(t, url, nats.NoReconnect(), nats.LameDuckModeHandler(func(nc *nats.Conn) {
		listed, err := backend.Refresh(t.Context(), discovery.RefreshRequest{})
		assert.Contains(t, listed, discovery.Server{URL: url, Name: "n1"}, "the backend gives no warning (error: %v)", err)
		told <- nc.ConnectedServerId()
	}))
	old, start := s.Embedded(), time.Now()

	s.LameDuck()
	assert.GreaterOrEqual(t, time.Since(start), time.Second)
	assert.Equal(t, old.ID(), testbed.Receive(t, told))
	assert.False(t, old.Running())
	testbed.Eventually(t, nc.IsClosed)
	assert.NotContains(t, listedURL(t, c), url)

	s.Replace()
	assert.Equal(t, c.URL(), listedURL(t, c))
	assert.Equal(t, s.Embedded().ID(), connectPlain(t, s.URL()).ConnectedServerId())
	_, err := nats.Connect(url)
	require.ErrorIs(t, err, nats.ErrNoServers)
}

func TestABystanderIsHiddenAndOutlastsARoll(t *testing.T) {
	t.Parallel()
	c := natscouttest.NewCluster(t, natscouttest.Config{JetStream: true, TLS: true})
	trust, before := nats.Secure(c.TLSConfig()), c.URL()
	bystander := connectPlain(t, c.AddBystander(), trust, nats.NoReconnect())
	js := createStream(t, bystander, 3)

	c.Roll()
	assert.Equal(t, before, listedURL(t, c))
	_, err := js.Publish(t.Context(), "orders", nil)
	require.NoError(t, err)
	nc := connectPlain(t, c.Server("n1").URL(), trust)
	awaitReply(t, bystander, nc)
	assert.ElementsMatch(t, strings.Split(before, ","), nc.Servers())

	sub, err := nc.SubscribeSync("news")
	require.NoError(t, err)
	awaitReply(t, bystander, nc)
	c.Server("n1").CutOff()
	require.NoError(t, bystander.Publish("news", nil))
	_, err = sub.NextMsg(silence)
	require.ErrorIs(t, err, nats.ErrTimeout)
}

func TestPauseAndCutOffHoldMessagesUntilBothAreUndone(t *testing.T) {
	t.Parallel()
	c := natscouttest.NewCluster(t, natscouttest.Config{})
	s := c.Server("n1")
	inside, outside := connectPlain(t, s.URL()), connectPlain(t, c.Server("n2").URL())
	sub, err := inside.SubscribeSync("news")
	require.NoError(t, err)
	awaitReply(t, outside, inside)
	requireNoNews := func() {
		_, err := sub.NextMsg(silence)
		require.ErrorIs(t, err, nats.ErrTimeout)
	}

	s.Pause()
	require.NoError(t, outside.Publish("news", nil))
	require.ErrorIs(t, inside.FlushTimeout(silence), nats.ErrTimeout)
	requireNoNews()
	awaitReply(t, outside, connectPlain(t, c.Server("n3").URL()))

	s.CutOff()
	s.Resume()
	require.NoError(t, inside.FlushTimeout(testbed.Patience))
	c.Server("n3").Restart() // This must not end the fault of another server.
	requireNoNews()

	s.Rejoin()
	_, err = sub.NextMsg(testbed.Patience)
	require.NoError(t, err)
	assert.Zero(t, inside.Stats().Reconnects)
}

func TestEverythingEndsWithTheTest(t *testing.T) {
	t.Parallel()
	var urls string
	var dirs []string
	require.NoError(t, runTest(func(t testing.TB) {
		c := natscouttest.NewCluster(t, natscouttest.Config{JetStream: true, TLS: true, Options: func(o *server.Options) { dirs = append(dirs, o.StoreDir) }})
		urls, dirs = c.URL(), append(dirs, c.CAFile())
		c.Server("n1").Pause()
		c.Server("n2").CutOff()
	}))
	for url := range strings.SplitSeq(urls, ",") {
		_, err := net.Dial("tcp", strings.TrimPrefix(url, "tls://"))
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	}
	require.Len(t, dirs, 4)
	for _, dir := range dirs {
		assert.NoDirExists(t, dir)
		assert.NoFileExists(t, dir)
	}
}

func TestMisuseEndsTheTestWithItsCause(t *testing.T) {
	t.Parallel()
	for want, body := range map[string]func(testing.TB){
		"Config.Servers is -1":    func(t testing.TB) { natscouttest.NewCluster(t, natscouttest.Config{Servers: -1}) },
		`no server is named "n4"`: func(t testing.TB) { natscouttest.NewCluster(t, natscouttest.Config{}).Server("n4") },
		"needs two servers":       func(t testing.TB) { natscouttest.NewCluster(t, natscouttest.Config{Servers: 1}).AddBystander() },
		"none killed": func(t testing.TB) {
			c := natscouttest.NewCluster(t, natscouttest.Config{})
			c.Server("n2").Kill()
			c.AddBystander()
		},
		"max_payload": func(t testing.TB) {
			natscouttest.NewCluster(t, natscouttest.Config{Options: func(o *server.Options) { o.MaxPayload, o.MaxPending = 2, 1 }})
		},
		"n2 is paused or cut off": func(t testing.TB) {
			c := natscouttest.NewCluster(t, natscouttest.Config{})
			c.Server("n2").Pause()
			c.Roll()
		},
	} {
		assert.ErrorContains(t, runTest(body), want)
	}
}

func TestImportsNoRegistryAndNoTestFramework(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "nats-server")
	assert.NotRegexp(t, `etcd|hashicorp|testify|goleak|grpc|testbed`, string(out))
}
