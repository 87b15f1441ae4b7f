package health_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/internal/reach"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/leaf"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
	"github.com/natscout/natscout/relay"
	"github.com/natscout/natscout/selector"
)

// onDefaults names no check, and keeps the default times.
func onDefaults(urls ...string) *watch {
	w := newWatch[anyNode](nil, health.Majority())
	w.Config = failover.Config{Backends: []discovery.Backend{static.New(urls...)}, Selector: selector.Ordered(), MaxParallel: 1, OnEvent: w.OnEvent}
	return w
}

// hurried is onDefaults with short times.
func hurried(urls ...string) *watch {
	w := onDefaults(urls...)
	w.HealthEvery, w.MoveWindow, w.DeadAfter = 50*time.Millisecond, 10*time.Millisecond, 4*time.Second
	return w
}

func urlsOf[N anyNode](nodes ...N) (urls []string) {
	for _, n := range nodes {
		urls = append(urls, n.URL())
	}
	return urls
}

func plain(t *testing.T, url string, opts ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(url, append(opts, nats.DontRandomize())...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// countOn counts the messages on subject in nc's account.
func countOn(t *testing.T, nc *nats.Conn, subject string) func() int {
	t.Helper()
	sub, err := nc.SubscribeSync(subject)
	require.NoError(t, err)
	require.NoError(t, nc.Flush())
	return func() int {
		require.NoError(t, nc.Flush())
		n, _, err := sub.Pending()
		require.NoError(t, err)
		return n
	}
}

// askNobody makes a request that has no responder.
func askNobody(t *testing.T, nc *nats.Conn) {
	t.Helper()
	_, err := nc.Request("nobody", nil, testbed.Patience)
	require.ErrorIs(t, err, nats.ErrNoResponders)
}

// useJetStream gives a reason that lasts, whether or not the servers have JetStream.
func useJetStream(t *testing.T, nc *nats.Conn) {
	t.Helper()
	require.NoError(t, nc.PublishRequest("$JS.API.STREAM.NAMES", nc.NewRespInbox(), nil))
	require.NoError(t, nc.Flush())
}

// awaitResult waits until the default check has an error with this text, or for "" none.
func awaitResult(t *testing.T, c *natsconn.Conn, text string) {
	t.Helper()
	testbed.Eventually(t, func() bool {
		states := c.Snapshot().Health
		return len(states) == 1 && (states[0].Err == nil) == (text == "") && strings.Contains(fmt.Sprint(states[0].Err), text)
	}, "no result with %q", text)
}

func TestByDefaultAKVReaderLeavesAServerThatIsCutOff(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{JetStream: true}).Servers()
	bucketOf := func(nc *nats.Conn) (kv jetstream.KeyValue) {
		js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(time.Second))
		require.NoError(t, err)
		testbed.Eventually(t, func() bool {
			kv, err = js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b", Replicas: 3})
			return err == nil
		})
		return kv
	}
	writer := bucketOf(plain(t, nodes[1].URL()))
	put := func(value string) {
		testbed.Eventually(t, func() bool {
			_, err := writer.PutString(t.Context(), "k", value)
			return err == nil
		})
	}
	reads := func(kv jetstream.KeyValue, value string) func() bool {
		return func() bool {
			entry, err := kv.Get(t.Context(), "k")
			time.Sleep(20 * time.Millisecond) // The reader leaves the machine to the servers.
			return err == nil && string(entry.Value()) == value
		}
	}
	put("old")

	w, off := onDefaults(urlsOf(nodes...)...), onDefaults(urlsOf(nodes...)...)
	off.NoHealth = true
	c, unchecked, control := w.connect(t), off.connect(t), plain(t, strings.Join(urlsOf(nodes...), ","))
	r, err := relay.Listen(t.Context(), relay.Config{Upstream: onDefaults(urlsOf(nodes...)...).Config})
	require.NoError(t, err)
	defer r.Close()
	relayed := plain(t, r.URL(), nats.NoReconnect())
	buckets := []jetstream.KeyValue{bucketOf(c.Conn), bucketOf(relayed), bucketOf(control), bucketOf(unchecked.Conn)}
	testbed.Eventually(t, reads(buckets[2], "old"))

	nodes[0].CutOff()
	start := time.Now()
	put("new")
	awaitOneOf(t, c.Conn, nodes[1:]...)
	t.Log("moved after", time.Since(start))
	testbed.Eventually(t, reads(buckets[0], "new"))
	testbed.Eventually(t, reads(buckets[1], "new"))
	assert.Equal(t, selector.ReasonUnhealthy, awaitEvents[failover.Moved](t, w, 1)[0].Reason)
	failed := eventsOf[failover.HealthChanged](w)
	require.Len(t, failed, 1)
	assert.Equal(t, "majority", failed[0].Check)
	require.ErrorContains(t, failed[0].Err, "reaches 1 of")
	assert.Zero(t, c.Stats().Reconnects)

	assert.Equal(t, nodes[0].Name(), control.ConnectedServerName(), "nats.go stays")
	assert.Equal(t, nodes[0].Name(), unchecked.ConnectedServerName(), "and so does NoHealth")
	assert.False(t, reads(buckets[2], "new")())
}

func TestByDefaultAnUnansweredRequestIsAReason(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{Options: testbed.NoAdvertise()}).Servers()
	awaitReplies(t, nodes)
	service := plain(t, nodes[1].URL())
	_, err := service.Subscribe("service", func(m *nats.Msg) { _ = m.Respond(nil) })
	require.NoError(t, err)
	answered := func(nc *nats.Conn) bool {
		_, err := nc.Request("service", nil, 200*time.Millisecond)
		return err == nil
	}
	control := plain(t, strings.Join(urlsOf(nodes...), ","))
	testbed.Eventually(t, func() bool { return answered(control) })
	// The client knows one address, and nothing of the cluster's size.
	c := hurried(testbed.StartBalancer(t, urlsOf(nodes...)...).URL()).connect(t)
	require.Equal(t, nodes[0].Name(), c.ConnectedServerName())

	nodes[0].CutOff()
	testbed.Eventually(t, func() bool { return answered(c.Conn) })
	assert.False(t, answered(control))
}

func TestByDefaultAPeerThatLeavesTheGossipIsAReason(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartSplitCluster(t, 3)
	nodes := cluster.Nodes
	awaitReplies(t, nodes)
	c, control := hurried(nodes[0].URL()).connect(t), plain(t, nodes[0].URL())
	require.Len(t, c.Snapshot().Candidates, 3)

	cluster.Split(nodes[0])
	cluster.Reset(nodes[0])
	awaitOneOf(t, c.Conn, nodes[1:]...)
	assert.Equal(t, nodes[0].ID(), control.ConnectedServerId())
}

func TestByDefaultAPeerThatLeavesTheListIsAReasonAndRebalancingDoesNotReturn(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{Options: testbed.NoAdvertise()}).Servers()
	awaitReplies(t, nodes)
	list := new(discoverytest.Backend)
	list.SetURLs(urlsOf(nodes...)...)
	w := hurried()
	w.Backends, w.Rebalance = []discovery.Backend{list}, 100*time.Millisecond
	c, control := w.connect(t), plain(t, strings.Join(urlsOf(nodes...), ","))

	nodes[0].CutOff()
	list.SetURLs(urlsOf(nodes[:2]...)...)
	awaitOneOf(t, c.Conn, nodes[1])
	assert.Equal(t, nodes[0].Name(), control.ConnectedServerName())
	testbed.Eventually(t, func() bool {
		return slices.ContainsFunc(eventsOf[failover.Attempted](w), func(a failover.Attempted) bool { return a.Stage == failover.StageHealth })
	})
	assert.Len(t, eventsOf[failover.Moved](w), 1)
	nodes[0].Rejoin()
	awaitOneOf(t, c.Conn, nodes[0])
}

func TestByDefaultRoutesThatPauseCostNothing(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{}).Servers()
	awaitReplies(t, nodes)
	w := hurried(urlsOf(nodes...)...)
	w.DeadAfter = testbed.Patience
	c, sender := w.connect(t), plain(t, nodes[1].URL())
	got, control := countOn(t, c.Conn, "a"), countOn(t, plain(t, nodes[0].URL()), "a")
	testbed.Eventually(t, func() bool { return nodes[1].Embedded().GlobalAccount().SubscriptionInterest("a") })
	checks := countOn(t, plain(t, nodes[0].URL()), reach.Subject)
	useJetStream(t, c.Conn)

	nodes[0].CutOff()
	for range 100 {
		require.NoError(t, sender.Publish("a", nil))
	}
	awaitResult(t, c, "reaches 1 of")
	goal := checks() + 4
	testbed.Eventually(t, func() bool { return checks() >= goal })
	nodes[0].Rejoin()
	awaitResult(t, c, "")
	testbed.Eventually(t, func() bool { return got() == 100 && control() == 100 })
	assert.Empty(t, eventsOf[failover.Moved](w))
	assert.Empty(t, eventsOf[failover.HealthChanged](w))
}

func TestByDefaultAScaleDownMovesNobodyAndHoldsNoMoveUp(t *testing.T) {
	t.Parallel()
	nodes, larger := testbed.StartCluster(t, 5).Servers(), testbed.StartCluster(t, 3).Servers()
	lone := testbed.StartServer(t)
	awaitReplies(t, nodes)
	w := hurried(urlsOf(slices.Concat(nodes, larger, []*testbed.Server{lone})...)...)
	ofLarger, ofLone := countOn(t, plain(t, larger[0].URL()), reach.Subject), countOn(t, plain(t, lone.URL()), reach.Subject)
	var searches atomic.Int64
	w.Allow = func(s discovery.Server) bool {
		if s.URL == lone.URL() {
			searches.Add(1)
		}
		return true
	}
	c, control := w.connect(t), plain(t, nodes[0].URL())
	useJetStream(t, c.Conn)
	nodes[4].Restart()
	for _, n := range nodes[2:] {
		n.Stop()
	}
	testbed.Eventually(t, func() bool { return searches.Load() >= 3 })

	assert.Equal(t, control.ConnectedServerId(), c.ConnectedServerId())
	assert.Len(t, eventsOf[failover.Attempted](w), 1)
	assert.Empty(t, eventsOf[failover.HealthChanged](w))
	assert.Empty(t, eventsOf[failover.Stayed](w))
	assert.Zero(t, ofLarger()+ofLone(), "other clusters are not even asked")
	// The next server reaches just as few, and is not asked.
	require.NoError(t, c.Move(t.Context()))
	assert.Equal(t, nodes[1].ID(), c.ConnectedServerId())
}

func TestByDefaultAMoveDoesNotWaitForTheChecksSearch(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{Servers: 2}).Servers()
	w := hurried(urlsOf(nodes...)...)
	w.Timeout = 2 * testbed.Patience
	searching, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	var held atomic.Bool
	w.Allow = func(s discovery.Server) bool {
		if s.URL == nodes[1].URL() && !held.Swap(true) {
			close(searching)
			<-release
		}
		return true
	}
	c := w.connect(t)
	nodes[0].CutOff()
	askNobody(t, c.Conn)
	testbed.Receive(t, searching)
	nodes[0].Rejoin()
	moved := make(chan error, 1)
	go func() { moved <- c.Move(t.Context()) }()
	require.NoError(t, testbed.Receive(t, moved))
}

func TestByDefaultAClientWithNoReasonSendsWhatNatsGoSends(t *testing.T) {
	t.Parallel()
	nodes, lone := testbed.StartCluster(t, 3).Servers(), testbed.StartServer(t)
	awaitReplies(t, nodes)
	recorded := func(node *testbed.Server) *testbed.Proxy {
		p := testbed.StartProxy(t, node.URL())
		p.Record()
		return p
	}
	withoutPings := func(p *testbed.Proxy) []string {
		_, rest, _ := strings.Cut(string(p.Sent()), "\r\n") // after the CONNECT
		return slices.DeleteFunc(strings.Fields(rest), func(word string) bool { return word == "PING" || word == "PONG" })
	}
	idle, control, alone, off := recorded(nodes[0]), recorded(nodes[0]), recorded(lone), recorded(nodes[0])
	c := hurried(idle.URL()).connect(t)
	plain(t, control.URL())
	useJetStream(t, hurried(alone.URL()).connect(t).Conn)
	unchecked := hurried(off.URL())
	unchecked.NoHealth = true
	useJetStream(t, unchecked.connect(t).Conn)

	// Another client's checks measure the time. Its reason ends with one pass.
	checks := countOn(t, plain(t, nodes[1].URL()), reach.Subject)
	doubter := hurried(nodes[1].URL()).connect(t)
	askNobody(t, doubter.Conn)
	awaitResult(t, doubter, "")
	clock := hurried(nodes[2].URL()).connect(t)
	afterPass, ticks := checks(), countOn(t, plain(t, nodes[2].URL()), reach.Subject)
	useJetStream(t, clock.Conn)
	testbed.Eventually(t, func() bool { return ticks() >= 3 })
	clock.Close()
	testbed.Eventually(t, func() bool { return checks() == afterPass+ticks() })
	assert.Equal(t, 1, afterPass)

	assert.Equal(t, withoutPings(control), withoutPings(idle))
	assert.Empty(t, c.Snapshot().Health)
	assert.NotContains(t, string(alone.Sent()), reach.Subject)
	assert.NotContains(t, string(off.Sent()), reach.Subject)
}

// inAccounts gives each of two users an account of its own. Their names are new, because
// the process remembers what a login may do.
func inAccounts(first, second string, rights *server.Permissions) testbed.Option {
	return func(o *server.Options) {
		o.Accounts = []*server.Account{server.NewAccount("A"), server.NewAccount("B")}
		o.Users = []*server.User{
			{Username: first, Password: "p", Account: o.Accounts[0], Permissions: rights},
			{Username: second, Password: "p", Account: o.Accounts[1]},
		}
	}
}

func TestByDefaultConnectionsShareACheckWithinTheirLogin(t *testing.T) {
	t.Parallel()
	many, one := rand.Text(), rand.Text()
	node := testbed.StartCluster(t, 2, inAccounts(many, one, nil)).Servers()[0]
	ofMany := countOn(t, plain(t, node.URL(), nats.UserInfo(many, "p")), reach.Subject)
	ofOne := countOn(t, plain(t, node.URL(), nats.UserInfo(one, "p")), reach.Subject)
	var clients []*natsconn.Conn
	for _, user := range append(slices.Repeat([]string{many}, 20), one) {
		clients = append(clients, hurried(node.URL()).connect(t, nats.UserInfo(user, "p")))
	}
	for _, c := range clients {
		useJetStream(t, c.Conn)
	}
	testbed.Eventually(t, func() bool { return ofOne() >= 4 })
	assert.InDelta(t, 4, ofMany(), 3, "twenty connections ask as often as one")
	for _, c := range clients {
		awaitResult(t, c, "")
	}
}

// errorLog counts the violations that servers log.
type errorLog struct {
	server.Logger
	lines atomic.Int64
}

func (l *errorLog) Errorf(format string, args ...any) {
	if strings.Contains(fmt.Sprintf(format, args...), "Violation") {
		l.lines.Add(1)
	}
}
func (*errorLog) Noticef(string, ...any) {}
func (*errorLog) Warnf(string, ...any)   {}

func logOf(nodes []*testbed.Server) *errorLog {
	l := new(errorLog)
	for _, n := range nodes {
		n.SetLogger(l, false, false)
	}
	return l
}

func TestByDefaultAUserWhoMayNotAskCausesOneLineInTheLog(t *testing.T) {
	t.Parallel()
	deny := func(subject string) *server.SubjectPermission {
		return &server.SubjectPermission{Deny: []string{subject}}
	}
	for name, rights := range map[string]*server.Permissions{
		"publish":   {Publish: deny("$SYS.>")},
		"subscribe": {Subscribe: deny("_INBOX.>")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user, other := rand.Text(), rand.Text()
			nodes := testbed.StartCluster(t, 3, inAccounts(user, other, rights)).Servers()
			log := logOf(nodes)
			var clients []*natsconn.Conn
			for i := range 9 {
				clients = append(clients, hurried(nodes[i%3].URL()).connect(t, nats.UserInfo(user, "p")))
			}
			for _, c := range clients {
				require.NoError(t, c.PublishRequest("$JS.API.STREAM.NAMES", "reply", nil))
			}
			for _, c := range clients {
				awaitResult(t, c, "ermissions")
				require.NoError(t, c.LastError())
			}
			testbed.Eventually(t, func() bool { return log.lines.Load() > 0 })
			allowed := hurried(nodes[0].URL()).connect(t, nats.UserInfo(other, "p"))
			askNobody(t, allowed.Conn)
			awaitResult(t, allowed, "")
			assert.EqualValues(t, 1, log.lines.Load())
		})
	}
}

func TestByDefaultAJWTThatForbidsTheCheckCausesNoLine(t *testing.T) {
	t.Parallel()
	operator := testbed.NewOperator(t)
	nodes := testbed.StartCluster(t, 2, operator.Option(), operator.SystemAccount()).Servers()
	log := logOf(nodes)
	for _, rights := range []jwt.Permissions{
		{Pub: jwt.Permission{Allow: []string{"$JS.>"}}},
		{Sub: jwt.Permission{Allow: []string{"orders.>"}}},
	} {
		user := operator.NewUserWith(rights)
		c := hurried(nodes[0].URL()).connect(t, nats.UserJWTAndSeed(user.JWT, user.Seed))
		require.NoError(t, c.PublishRequest("$JS.API.STREAM.NAMES", "reply", nil))
		awaitResult(t, c, "JWT")
		require.NoError(t, c.Flush())
	}
	assert.Zero(t, log.lines.Load())
}

func TestByDefaultARollingRestartMovesAClientOnlyOffAServerThatGoes(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 3).Servers()
	awaitReplies(t, nodes)
	w := hurried(urlsOf(nodes...)...)
	c, control := w.connect(t), plain(t, nodes[0].URL())
	checks := countOn(t, control, reach.Subject)
	useJetStream(t, c.Conn)
	awaitChecks := func() {
		goal := checks() + 2
		testbed.Eventually(t, func() bool { return checks() >= goal })
	}
	for _, n := range nodes[1:] {
		n.Stop()
		awaitChecks()
		n.Restart()
	}
	assert.Equal(t, control.ConnectedServerId(), c.ConnectedServerId())
	control.Close()
	nodes[0].LameDuck()
	assert.Equal(t, selector.ReasonLameDuck, awaitEvents[failover.Moved](t, w, 1)[0].Reason)
	awaitResult(t, c, "")
	assert.Len(t, eventsOf[failover.Moved](w), 1)
	assert.Empty(t, eventsOf[failover.HealthChanged](w))
}

func TestALeafNodeHasNoDefaultCheck(t *testing.T) {
	t.Parallel()
	var leafPort int
	hub := testbed.StartCluster(t, 1, testbed.LeafPort(t), func(o *server.Options) { leafPort = o.LeafNode.Port }).Servers()[0]
	link := testbed.StartProxy(t, fmt.Sprint("127.0.0.1:", leafPort))
	link.Record()
	list, w := new(discoverytest.Backend), hurried()
	list.SetURLs(link.URL(), testbed.DeadURL(t))
	w.Backends = []discovery.Backend{list}
	checks := countOn(t, plain(t, hub.URL()), reach.Subject)
	node, err := leaf.Start(t.Context(), leaf.Config{
		Options: &server.Options{ServerName: "edge", DontListen: true, NoLog: true, NoSigs: true},
		Remotes: []leaf.Remote{{Upstream: w.Config}},
	})
	require.NoError(t, err)
	defer node.Shutdown()
	awaitEvents[failover.Connected](t, w, 1)

	list.SetURLs(link.URL())
	// A client's checks measure the time.
	useJetStream(t, hurried(hub.URL()).connect(t).Conn)
	testbed.Eventually(t, func() bool { return checks() >= 3 })
	assert.Empty(t, node.Snapshots()[0].Health)
	assert.Len(t, eventsOf[failover.Connected](w), 1)
	assert.NotContains(t, string(link.Sent()), "PUB "+reach.Subject)
}

func TestNoHealthBesideHealthIsRefused(t *testing.T) {
	t.Parallel()
	w := newWatch([]*testbed.Server{testbed.StartServer(t)}, health.Majority())
	w.NoHealth = true
	_, err := natsconn.Connect(t.Context(), w.Config)
	require.ErrorContains(t, err, "Config.Health names checks, which NoHealth forbids")
}

func TestJetStreamDoesNotFloodTheAuditAdvisories(t *testing.T) {
	t.Parallel()
	for name, rights := range map[string]*server.Permissions{
		"any user":                           nil,
		"one who may not ask for statistics": {Publish: &server.SubjectPermission{Deny: []string{"$SYS.>"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := testbed.StartServer(t, testbed.JetStream(t), func(o *server.Options) {
				o.Users = []*server.User{{Username: "app", Password: "p", Permissions: rights}}
			})
			login := nats.UserInfo("app", "p")
			control := plain(t, node.URL(), login)
			advisories := countOn(t, control, "$JS.EVENT.ADVISORY.API")
			w := newWatch([]*testbed.Server{node}, health.JetStream())
			for range 5 {
				w.connect(t, login)
			}
			w.awaitRuns(t, 30)
			_, err := control.Request("$JS.API.INFO", nil, testbed.Patience)
			require.NoError(t, err)
			testbed.Eventually(t, func() bool { return advisories() >= 6 })
			assert.Equal(t, 6, advisories(), "one for each connection, and one for nats.go's request")
			assert.Empty(t, eventsOf[failover.HealthChanged](w))
		})
	}
}
