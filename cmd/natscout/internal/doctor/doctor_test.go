package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// clientTimeout is the stage timeout of the tests that wait out a silent port.
const clientTimeout = 2 * time.Second

func examine(t *testing.T, cfg failover.Config) *Report {
	t.Helper()
	r, err := Examine(t.Context(), Options{Config: cfg, Timeout: 2 * testbed.Patience})
	require.NoError(t, err)
	return r
}

func from(backends ...discovery.Backend) failover.Config { return failover.Config{Backends: backends} }

// examineOne returns the entry of the server at url.
func examineOne(t *testing.T, url string, s discovery.Settings) Server {
	t.Helper()
	cfg := from(static.New(url))
	cfg.Defaults, cfg.Timeout = s, clientTimeout
	return examine(t, cfg).Servers[0]
}

func codes(findings Findings) []Code {
	var list []Code
	for _, f := range findings {
		list = append(list, f.Code)
	}
	return list
}

func requireFault(t *testing.T, s Server, code Code) Finding {
	t.Helper()
	require.Equal(t, Failed, s.Status)
	require.Equal(t, code, s.Findings[0].Code, "%+v %+v", s.Failure, s.Findings)
	return s.Findings[0]
}

func stopped(t *testing.T) *testbed.Server {
	s := testbed.StartServer(t)
	s.Stop()
	return s
}

func TestOneSeedLeadsToTheWholeCluster(t *testing.T) {
	c := testbed.StartCluster(t, 3, testbed.UserPassword("app", "s3cret"))
	r := examine(t, from(static.New("nats://app:s3cret@"+c.Servers()[0].HostPort())))

	assert.Equal(t, Healthy, r.Verdict)
	var urls []string
	for _, s := range r.Servers {
		urls = append(urls, s.URL)
		assert.Equal(t, []failover.Stage{"tcp", "info", "login"}, s.Passed)
		assert.Equal(t, server.VERSION, s.Info.Version)
		assert.Equal(t, c.Servers()[0].ClusterName(), s.Info.Cluster)
		assert.Positive(t, s.RTT)
		assert.True(t, s.Announced)
	}
	assert.ElementsMatch(t, c.URLs(), urls)
	assert.Equal(t, "gossip", r.Servers[2].Source)
	data, err := json.Marshal(r)
	require.NoError(t, err)
	assert.NotContains(t, string(data), "s3cret")
	assert.NotContains(t, string(data), "null")
}

func TestAdvertisedAddressCannotBeReached(t *testing.T) {
	dead := stopped(t)
	c := testbed.StartCluster(t, 1)
	c.Add(func(o *server.Options) { o.ClientAdvertise = dead.HostPort() })
	r := examine(t, from(static.New(c.URLs()[0])))

	assert.Equal(t, Degraded, r.Verdict)
	require.Len(t, r.Servers, 2)
	assert.Equal(t, dead.URL(), r.Servers[1].URL)
	requireFault(t, r.Servers[1], AdvertisedUnreachable)
}

func TestGossipBehindAReverseProxyIsNotFollowed(t *testing.T) {
	c := testbed.StartCluster(t, 2, testbed.WebSocket(t))
	proxy := testbed.StartProxy(t, c.Servers()[0].WebSocketHostPort())
	r := examine(t, from(static.New("ws://"+proxy.HostPort())))

	assert.Equal(t, Healthy, r.Verdict)
	require.Len(t, r.Servers, 1)
	assert.Equal(t, []failover.Stage{"tcp", "upgrade", "info", "login"}, r.Servers[0].Passed)
	assert.Equal(t, []Code{GossipIgnored}, codes(r.Servers[0].Findings))
}

func TestLogins(t *testing.T) {
	s := testbed.StartServer(t, testbed.Token("right"))
	requireFault(t, examineOne(t, s.URL(), discovery.Settings{}), LoginRequired)

	got := examineOne(t, s.URL(), discovery.Settings{Login: &discovery.Login{Token: "wrong"}})
	requireFault(t, got, LoginRefused)
	assert.Equal(t, []failover.Stage{"tcp", "info"}, got.Passed)
	assert.Equal(t, server.VERSION, got.Info.Version)
}

func TestFullServer(t *testing.T) {
	s := testbed.StartServer(t, func(o *server.Options) { o.MaxConn = 1 })
	nc, err := nats.Connect(s.URL())
	require.NoError(t, err)
	defer nc.Close()
	requireFault(t, examineOne(t, s.URL(), discovery.Settings{}), ServerFull)
}

func TestUnknownProfile(t *testing.T) {
	open, locked := testbed.StartServer(t), testbed.StartServer(t, testbed.Token("t"))
	r := examine(t, from(static.Servers(
		discovery.Server{URL: open.URL(), Profile: "edge"}, discovery.Server{URL: locked.URL(), Profile: "edge"})))

	assert.Equal(t, OK, r.Servers[0].Status)
	assert.Equal(t, []Code{UnknownProfile}, codes(r.Servers[0].Findings))
	require.Equal(t, []Code{LoginRequired, UnknownProfile}, codes(r.Servers[1].Findings))
	assert.Contains(t, r.Servers[1].Findings[1].Fix, "run again")
}

func TestTwoClusters(t *testing.T) {
	a, b := testbed.StartCluster(t, 1).Servers()[0], testbed.StartCluster(t, 1).Servers()[0]
	r := examine(t, from(static.New(a.URL(), b.URL())))

	assert.Equal(t, Degraded, r.Verdict)
	require.Equal(t, []Code{MixedClusters}, codes(r.Findings))
	assert.Contains(t, r.Findings[0].Cause, a.ClusterName()+" ("+a.URL()+")")
	assert.Contains(t, r.Findings[0].Cause, b.ClusterName()+" ("+b.URL()+")")
}

func TestOneServerAtTwoAddressesIsNotTwoServers(t *testing.T) {
	s := testbed.StartServer(t, testbed.WebSocket(t))
	assert.Empty(t, examine(t, from(static.New(s.URL(), s.WebSocketURL()))).Findings)
	other := testbed.StartServer(t)
	assert.Equal(t, []Code{Standalone}, codes(examine(t, from(static.New(s.URL(), other.URL()))).Findings))
}

func TestLameDuck(t *testing.T) {
	c := testbed.StartCluster(t, 2, func(o *server.Options) { o.LameDuckGracePeriod = testbed.Patience })
	peer, duck := c.Servers()[0], c.Servers()[1]
	told := make(chan struct{}, 1)
	held, err := nats.Connect(duck.URL(), nats.NoReconnect(), nats.LameDuckModeHandler(func(*nats.Conn) { told <- struct{}{} }))
	require.NoError(t, err)
	defer held.Close()
	duck.LameDuck()
	testbed.Receive(t, told)

	var r *Report
	testbed.Eventually(t, func() bool {
		r = examine(t, from(static.New(peer.URL(), duck.URL())))
		return !r.Servers[1].Announced
	})
	requireFault(t, r.Servers[1], NotAnnounced)

	r = examine(t, from(static.Servers(discovery.Server{URL: duck.URL(), Draining: true})))
	requireFault(t, r.Servers[0], LameDuck)
	r = examine(t, from(static.Servers(discovery.Server{URL: peer.URL(), Draining: true})))
	assert.Equal(t, Degraded, r.Verdict)
	assert.Equal(t, []Code{Draining}, codes(r.Servers[0].Findings))
	requireFault(t, examineOne(t, duck.URL(), discovery.Settings{}), ConnectionRefused)
}

// A real server sends this INFO only to a client that is caught in mid-login.
func TestLameDuckInInfoAndControlCharacters(t *testing.T) {
	peer := testbed.StartPeer(t, func(c net.Conn) {
		fmt.Fprint(c, `INFO {"ldm":true,"server_name":"a\u001b[2Jb","cluster":"\u009b"}`+"\r\nPONG\r\nPONG\r\n")
		_, _ = io.Copy(io.Discard, c)
	})
	s := examineOne(t, peer.URL(), discovery.Settings{})
	assert.Equal(t, Warned, s.Status)
	assert.Equal(t, []Code{LameDuck}, codes(s.Findings))
	assert.Equal(t, `a\x1b[2Jb`, s.Info.Name)
	assert.Equal(t, `\u009b`, s.Info.Cluster)
}

func TestConsul(t *testing.T) {
	s := testbed.StartServer(t)
	agent := consulbed.Start(t, consulbed.ACLs())
	agent.Set("nats", []discovery.Server{{URL: s.URL()}})
	assert.Equal(t, Healthy, examine(t, from(consul.New(agent.Client(), "nats"))).Verdict)

	r := examine(t, from(consul.New(agent.NewClient(agent.Addr(), ""), "nats")))
	assert.Equal(t, Unreachable, r.Verdict)
	require.Equal(t, []Code{SourceEmpty, SourceWarning}, codes(r.Sources[0].Findings))
	assert.Contains(t, r.Sources[0].Findings[0].Fix, "CONSUL_HTTP_TOKEN")
	assert.Equal(t, 1, strings.Count(fmt.Sprint(r.Sources[0].Findings), "node:read"), "the advice is given once")

	agent.Stop()
	r = examine(t, from(consul.New(agent.Client(), "nats"), static.New(s.URL())))
	assert.Equal(t, Degraded, r.Verdict)
	require.Equal(t, []Code{SourceFailed}, codes(r.Sources[0].Findings))
	assert.Contains(t, r.Sources[0].Findings[0].Cause, agent.Addr())
}

func TestSilentSourceLeavesTimeForTheServers(t *testing.T) {
	cfg := from(discovery.BackendFunc(func(ctx context.Context, _ func([]discovery.Server)) error {
		<-ctx.Done()
		return ctx.Err()
	}), static.New(testbed.StartServer(t).URL()))
	cfg.AskTimeout = time.Second
	r := examine(t, cfg)
	assert.Equal(t, []Code{SourceFailed}, codes(r.Sources[0].Findings))
	assert.Equal(t, OK, r.Servers[0].Status)
}

func TestSocketsAreBoundedAndTheEndIsReported(t *testing.T) {
	var peers []*testbed.Peer
	var urls []string
	for range 5 {
		peers = append(peers, testbed.StartSilent(t))
		urls = append(urls, peers[len(peers)-1].URL())
	}
	accepted := func() (n int) {
		for _, p := range peers {
			n += p.Accepted()
		}
		return n
	}
	cfg := from(static.New(urls...))
	cfg.MaxParallel = 3
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	reports := make(chan *Report, 1)
	go func() {
		r, _ := Examine(ctx, Options{Config: cfg, Timeout: time.Hour})
		reports <- r
	}()
	testbed.Eventually(t, func() bool { return accepted() >= 3 })
	cancel()

	r := testbed.Receive(t, reports)
	assert.Equal(t, 3, accepted())
	require.Len(t, r.Servers, 5)
	for _, s := range r.Servers {
		assert.Equal(t, Untried, s.Status)
		assert.Nil(t, s.Failure)
	}
}
