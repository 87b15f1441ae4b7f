package health_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
	"github.com/natscout/natscout/relay"
	"github.com/natscout/natscout/selector"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// watch is a Config that prefers servers in their order, and what comes of it.
type watch struct {
	failover.Config
	runs atomic.Int64 // of the first check, on the server in use
	// running is held for reading during each such run.
	running sync.RWMutex

	mu     sync.Mutex
	events []failover.Event
}

// anyNode is a server of natscouttest or of testbed.
type anyNode interface {
	Name() string
	URL() string
}

func newWatch[N anyNode](nodes []N, checks ...health.Check) *watch {
	w := new(watch)
	run := checks[0].Run
	checks[0].Run = func(ctx context.Context, s health.Server) error {
		if s.InUse {
			w.running.RLock()
			defer w.running.RUnlock()
			defer w.runs.Add(1)
		}
		return run(ctx, s)
	}
	w.Config = failover.Config{
		Backends: []discovery.Backend{static.New(urlsOf(nodes...)...)}, Selector: selector.Ordered(), MaxParallel: 1,
		Health: checks, HealthEvery: 50 * time.Millisecond, MoveWindow: 10 * time.Millisecond, DeadAfter: testbed.Patience,
		OnEvent: func(e failover.Event) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.events = append(w.events, e)
		},
	}
	return w
}

// connect fails the test if the application hears of an error.
func (w *watch) connect(t *testing.T, opts ...nats.Option) *natsconn.Conn {
	c, err := natsconn.Connect(t.Context(), w.Config, append(opts, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { t.Error(err) }))...)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func (w *watch) awaitRuns(t *testing.T, n int64) {
	t.Helper()
	goal := w.runs.Load() + n
	testbed.Eventually(t, func() bool { return w.runs.Load() >= goal })
}

// betweenRuns makes a change that no run sees a part of.
func (w *watch) betweenRuns(change func()) {
	w.running.Lock()
	defer w.running.Unlock()
	change()
}

func eventsOf[E failover.Event](w *watch) (events []E) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.events {
		if e, ok := e.(E); ok {
			events = append(events, e)
		}
	}
	return events
}

func awaitEvents[E failover.Event](t *testing.T, w *watch, n int) []E {
	t.Helper()
	testbed.Eventually(t, func() bool { return len(eventsOf[E](w)) >= n })
	return eventsOf[E](w)
}

func awaitOneOf[N anyNode](t *testing.T, nc *nats.Conn, nodes ...N) {
	t.Helper()
	testbed.Eventually(t, func() bool {
		return slices.ContainsFunc(nodes, func(n N) bool { return n.Name() == nc.ConnectedServerName() })
	})
}

// awaitReplies waits until all nodes reply through the first, which a cluster that has
// only just made its routes does not.
func awaitReplies[N anyNode](t *testing.T, nodes []N, opts ...nats.Option) {
	t.Helper()
	nc, err := nats.Connect(nodes[0].URL(), opts...)
	require.NoError(t, err)
	defer nc.Close()
	testbed.Eventually(t, func() bool {
		replies, err := nc.SubscribeSync(nats.NewInbox())
		require.NoError(t, err)
		require.NoError(t, nc.PublishRequest("$SYS.REQ.ACCOUNT.PING.STATZ", replies.Subject, []byte(`{"include_unused":true}`)))
		for range nodes {
			if _, err := replies.NextMsg(500 * time.Millisecond); err != nil {
				return false
			}
		}
		return true
	})
}

// switchable is a check that fails the servers whose IDs are in it.
type switchable struct{ sync.Map }

func (s *switchable) check() health.Check {
	return health.Check{Name: "own", Run: func(_ context.Context, server health.Server) error {
		if _, fails := s.Load(server.ID); fails {
			return errors.New("switched off")
		}
		return nil
	}}
}

func TestMajorityLeavesTheSmallerSideAndReturnsOnceHealed(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartSplitCluster(t, 5)
	nodes := cluster.Nodes
	awaitReplies(t, nodes)
	w := newWatch(nodes, health.Majority())
	w.Rebalance = 100 * time.Millisecond
	c := w.connect(t)
	everything, err := c.SubscribeSync(">")
	require.NoError(t, err)
	w.awaitRuns(t, 1)

	w.betweenRuns(func() { cluster.Split(nodes[0], nodes[1]) })
	awaitOneOf(t, c.Conn, nodes[2:]...)
	assert.Equal(t, selector.ReasonUnhealthy, awaitEvents[failover.Moved](t, w, 1)[0].Reason)
	require.ErrorContains(t, eventsOf[failover.HealthChanged](w)[0].Err, "reaches 2 of its cluster's 5 servers")

	refused := func() int {
		return len(slices.DeleteFunc(eventsOf[failover.Attempted](w), func(a failover.Attempted) bool { return a.Stage != failover.StageHealth }))
	}
	before := refused()
	testbed.Eventually(t, func() bool { return refused() >= before+4 }, "rebalancing tries the smaller side")
	assert.Len(t, eventsOf[failover.Moved](w), 1)

	cluster.Heal()
	awaitOneOf(t, c.Conn, nodes[0])
	assert.Zero(t, c.Stats().Reconnects)
	seen, _, err := everything.Pending()
	require.NoError(t, err)
	assert.Zero(t, seen, "the application sees nothing of the checks")
}

func TestMajorityLeavesAServerThatWasCutOffBeforeTheConnect(t *testing.T) {
	t.Parallel()
	operator := testbed.NewOperator(t)
	user, systemAccount := operator.NewUser(), operator.SystemAccount()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{Options: func(o *server.Options) {
		operator.Option()(o)
		systemAccount(o)
	}}).Servers()
	nodes[0].CutOff()
	w := newWatch(nodes, health.Majority())
	awaitOneOf(t, w.connect(t, nats.UserJWTAndSeed(user.JWT, user.Seed)).Conn, nodes[1:]...)
}

func TestMajorityCannotTellWithoutASystemAccount(t *testing.T) {
	t.Parallel()
	operator := testbed.NewOperator(t)
	w, user := newWatch(testbed.StartCluster(t, 3, operator.Option()).Servers(), health.Majority()), operator.NewUser()
	w.connect(t, nats.UserJWTAndSeed(user.JWT, user.Seed))
	require.ErrorIs(t, awaitEvents[failover.HealthChanged](t, w, 1)[0].Err, health.ErrCannotTell)
}

func TestMajorityPassesAClusterOfAnOperator(t *testing.T) {
	t.Parallel()
	operator := testbed.NewOperator(t)
	nodes, user := testbed.StartCluster(t, 3, operator.Option(), operator.SystemAccount()).Servers(), operator.NewUser()
	awaitReplies(t, nodes, nats.UserJWTAndSeed(user.JWT, user.Seed))
	w := newWatch(nodes, health.Majority())
	c := w.connect(t, nats.UserJWTAndSeed(user.JWT, user.Seed))
	w.awaitRuns(t, 3)
	require.NoError(t, c.Move(t.Context()))
	assert.Empty(t, eventsOf[failover.HealthChanged](w))
}

func TestRelayMovesItsClientsOffASickServer(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{Options: testbed.NoAdvertise()}).Servers()
	awaitReplies(t, nodes)
	w := newWatch(nodes, health.Majority())
	balancer := testbed.StartBalancer(t, nodes[0].URL(), nodes[0].URL(), nodes[1].URL())
	w.Backends = []discovery.Backend{static.New(balancer.URL())}
	r, err := relay.Listen(t.Context(), relay.Config{Upstream: w.Config})
	require.NoError(t, err)
	defer r.Close()
	nc, err := nats.Connect(r.URL(), nats.NoReconnect())
	require.NoError(t, err)
	defer nc.Close()
	w.awaitRuns(t, 1)

	nodes[0].CutOff()
	awaitOneOf(t, nc, nodes[1])
}

func TestJetStreamLeavesAServerThroughWhichItDoesNotAnswer(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{JetStream: true}).Servers()
	if nodes[0].Embedded().JetStreamIsLeader() {
		slices.Reverse(nodes)
	}
	w := newWatch(nodes, health.JetStream())
	c := w.connect(t)
	w.awaitRuns(t, 1)
	nodes[0].CutOff()
	awaitOneOf(t, c.Conn, nodes[1:]...)
}

func TestChangesOnPurposeMoveNobody(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t, 5)
	nodes := cluster.Servers()
	awaitReplies(t, nodes)
	w := newWatch(nodes, health.Majority())
	w.connect(t)
	for _, change := range []func(){nodes[1].Restart, nodes[2].Restart, nodes[4].Stop, nodes[3].Stop, nodes[2].Stop} {
		w.awaitRuns(t, 2)
		change()
	}
	w.awaitRuns(t, 2)
	assert.Empty(t, eventsOf[failover.HealthChanged](w))
	assert.Len(t, eventsOf[failover.Attempted](w), 1)
}

func TestAnElectionMovesNobody(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 3, testbed.JetStream(t)).Servers()
	if nodes[0].JetStreamIsLeader() {
		slices.Reverse(nodes)
	}
	w := newWatch(nodes, health.JetStream())
	c := w.connect(t)
	w.awaitRuns(t, 1)
	leader := slices.IndexFunc(nodes, func(n *testbed.Server) bool { return n.JetStreamIsLeader() })
	require.Positive(t, leader)
	nodes[leader].Stop()
	testbed.Eventually(t, func() bool { return nodes[0].JetStreamIsLeader() || nodes[3-leader].JetStreamIsLeader() })
	w.awaitRuns(t, 3)
	assert.Empty(t, eventsOf[failover.Moved](w))
	assert.NoError(t, c.Snapshot().Health[0].Err)
}

func TestAClientStaysIfItsServerRecoversAsAnotherPasses(t *testing.T) {
	t.Parallel()
	var over atomic.Bool
	w := newWatch(testbed.StartCluster(t, 2).Servers(), health.Check{Name: "own", Run: func(_ context.Context, s health.Server) error {
		if !s.InUse {
			over.Store(true)
		}
		if !over.Load() {
			return errors.New("no leader")
		}
		return nil
	}})
	w.connect(t)
	require.NoError(t, awaitEvents[failover.HealthChanged](t, w, 2)[1].Err)
	w.awaitRuns(t, 2)
	assert.Empty(t, eventsOf[failover.Moved](w))
	assert.Empty(t, eventsOf[failover.Stayed](w))
}

func TestWithNoServerThatPassesTheClientStaysAndSaysSoOnce(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 3).Servers()
	var off switchable
	for _, n := range nodes {
		off.Store(n.ID(), true)
	}
	w := newWatch(nodes, off.check())
	c := w.connect(t)
	require.ErrorContains(t, awaitEvents[failover.Stayed](t, w, 1)[0].Err, "health: own: switched off")
	w.awaitRuns(t, 10)
	assert.Len(t, eventsOf[failover.Stayed](w), 1)
	assert.Len(t, eventsOf[failover.HealthChanged](w), 1)
	state, err := json.Marshal(c.Snapshot())
	require.NoError(t, err)
	assert.Regexp(t, `"health":\[\{"check":"own","failing":true,"since":"[^"]+","error":"switched off"\}\]`, string(state))
	require.ErrorContains(t, c.Move(t.Context()), "switched off")

	nodes[0].LameDuck()
	awaitOneOf(t, c.Conn, nodes[1:]...) // A server that goes away is left all the same.
	off.Delete(nodes[2].ID())
	awaitOneOf(t, c.Conn, nodes[2])
	assert.Zero(t, c.Stats().Reconnects)
}

func TestAForbiddenCheckIsReportedOnceAndMovesNobody(t *testing.T) {
	t.Parallel()
	deny := func(subject string) *server.SubjectPermission {
		return &server.SubjectPermission{Deny: []string{subject}}
	}
	for name, forbid := range map[string]func(*server.Options){
		"publish":   func(o *server.Options) { o.Users[0].Permissions = &server.Permissions{Publish: deny("$SYS.>")} },
		"subscribe": func(o *server.Options) { o.Users[0].Permissions = &server.Permissions{Subscribe: deny("_INBOX.>")} },
	} {
		t.Run(name, func(t *testing.T) {
			nodes := testbed.StartCluster(t, 2, func(o *server.Options) { o.Users = []*server.User{{Username: "app", Password: "p"}} }, forbid).Servers()
			var others atomic.Int64
			w := newWatch(nodes, health.Majority(), health.Check{Name: "own", Run: func(context.Context, health.Server) error {
				others.Add(1)
				return nil
			}})
			c := w.connect(t, nats.UserInfo("app", "p"))
			err := awaitEvents[failover.HealthChanged](t, w, 1)[0].Err
			require.ErrorIs(t, err, health.ErrCannotTell)
			require.ErrorIs(t, err, nats.ErrPermissionViolation)
			require.NoError(t, c.Move(t.Context()))
			goal := others.Load() + 5
			testbed.Eventually(t, func() bool { return others.Load() > goal })
			assert.EqualValues(t, 1, w.runs.Load())
			assert.Len(t, eventsOf[failover.HealthChanged](w), 1)
			assert.Len(t, eventsOf[failover.Moved](w), 1)
		})
	}
}

func TestASlowLinkIsNotASickServer(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 3).Servers()
	slow := testbed.StartProxy(t, nodes[0].URL())
	w := newWatch(nodes, health.Majority())
	w.Backends = []discovery.Backend{static.New(slow.URL(), nodes[1].URL(), nodes[2].URL())}
	c := w.connect(t)
	_, err := c.Subscribe("load", func(*nats.Msg) {})
	require.NoError(t, err)
	slow.Throttle(200 << 10)
	for range 3 {
		for range 100 {
			require.NoError(t, c.Publish("load", make([]byte, 4<<10)))
		}
		w.awaitRuns(t, 1)
	}
	assert.Empty(t, eventsOf[failover.HealthChanged](w))
}

func TestAnOwnCheckCanAskAService(t *testing.T) {
	t.Parallel()
	nodes := []*testbed.Server{testbed.StartServer(t), testbed.StartServer(t)}
	service, err := nats.Connect(nodes[1].URL())
	require.NoError(t, err)
	defer service.Close()
	answer := make([]byte, 100<<10)
	_, err = service.Subscribe("orders.ping", func(m *nats.Msg) { _ = m.Respond(answer) })
	require.NoError(t, err)
	require.NoError(t, service.Flush())

	w := newWatch(nodes, health.Check{Name: "orders", Run: func(ctx context.Context, s health.Server) error {
		if _, err := s.Request(ctx, "a 0\r\n\r\nPUB b", nil); !errors.Is(err, nats.ErrBadSubject) {
			return fmt.Errorf("a bad subject gave %w", err)
		}
		reply, err := s.Request(ctx, "orders.ping", nil)
		if err == nil && len(reply) != len(answer) {
			return errors.New("the reply was cut")
		}
		return err
	}})
	c := w.connect(t)
	awaitOneOf(t, c.Conn, nodes[1])
	require.ErrorIs(t, eventsOf[failover.HealthChanged](w)[0].Err, nats.ErrNoResponders)
	w.awaitRuns(t, 3)
	assert.NoError(t, c.Snapshot().Health[0].Err)
}

func TestBadChecksAreRefused(t *testing.T) {
	t.Parallel()
	for want, checks := range map[string][]health.Check{
		"Config.Health[0] needs a Name and a Run": {{Name: "x"}},
		`two checks named "majority"`:             {health.Majority(), health.Majority()},
	} {
		_, err := natsconn.Connect(t.Context(), failover.Config{Backends: []discovery.Backend{static.New(testbed.DeadURL(t))}, Health: checks})
		assert.ErrorContains(t, err, want)
	}
}

func TestARefusedInboxIsNoFailureOfAnyCheck(t *testing.T) {
	t.Parallel()
	node := testbed.StartServer(t, userWhoMaySubscribeTo("orders.>"))
	slow := testbed.StartProxy(t, node.URL())
	slow.Delay(20 * time.Millisecond) // Both requests are sent before the refusal comes.
	other := health.JetStream()
	other.Name = "other"
	w := newWatch[anyNode](nil, health.JetStream(), other)
	w.Backends = []discovery.Backend{static.New(slow.URL())}
	w.connect(t, nats.UserInfo("app", "p"))
	for _, changed := range awaitEvents[failover.HealthChanged](t, w, 2) {
		assert.ErrorIs(t, changed.Err, health.ErrCannotTell)
	}
}

func userWhoMaySubscribeTo(subject string) testbed.Option {
	return func(o *server.Options) {
		may := &server.Permissions{Subscribe: &server.SubjectPermission{Allow: []string{subject}}}
		o.Users = []*server.User{{Username: "app", Password: "p", Permissions: may}}
	}
}

func TestARelayAsksAgainOnceItKnowsItsClientsInbox(t *testing.T) {
	t.Parallel()
	w := newWatch(testbed.StartCluster(t, 2, userWhoMaySubscribeTo("mine.>")).Servers(), health.Majority())
	r, err := relay.Listen(t.Context(), relay.Config{Upstream: w.Config})
	require.NoError(t, err)
	defer r.Close()
	nc, err := nats.Connect(r.URL(), nats.UserInfo("app", "p"), nats.CustomInboxPrefix("mine"))
	require.NoError(t, err)
	defer nc.Close()
	require.ErrorIs(t, awaitEvents[failover.HealthChanged](t, w, 1)[0].Err, nats.ErrPermissionViolation)

	_, err = nc.Request("orders.ping", nil, testbed.Patience)
	require.ErrorIs(t, err, nats.ErrNoResponders)
	assert.NoError(t, awaitEvents[failover.HealthChanged](t, w, 2)[1].Err)
}

func TestACheckCannotWriteToALinkAfterItHasReturned(t *testing.T) {
	t.Parallel()
	nodes, examined := testbed.StartCluster(t, 2).Servers(), make(chan health.Server, 1)
	c := newWatch(nodes, health.Check{Name: "own", Run: func(_ context.Context, s health.Server) error {
		if !s.InUse {
			examined <- s
		}
		return nil
	}}).connect(t)
	require.NoError(t, c.Move(t.Context()))
	late, err := c.SubscribeSync("late")
	require.NoError(t, err)
	require.NoError(t, c.Flush())
	peer, err := nats.Connect(nodes[1].URL())
	require.NoError(t, err)
	defer peer.Close()
	seen, err := peer.SubscribeSync("late")
	require.NoError(t, err)
	require.NoError(t, peer.Flush())

	_, err = testbed.Receive(t, examined).Request(t.Context(), "late", []byte("check"))
	require.ErrorIs(t, err, net.ErrClosed)
	require.NoError(t, c.Flush())
	require.NoError(t, c.Publish("late", []byte("application")))
	for _, sub := range []*nats.Subscription{seen, late} {
		first, err := sub.NextMsg(testbed.Patience)
		require.NoError(t, err)
		assert.Equal(t, "application", string(first.Data))
	}
}

func TestAVerboseClientGetsNoAcknowledgementOfACheck(t *testing.T) {
	t.Parallel()
	w := newWatch(testbed.StartCluster(t, 2).Servers(), health.Majority())
	r, err := relay.Listen(t.Context(), relay.Config{Upstream: w.Config})
	require.NoError(t, err)
	defer r.Close()
	conn, err := net.Dial("tcp", strings.TrimPrefix(r.URL(), "nats://"))
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	_, err = io.WriteString(conn, "CONNECT {\"verbose\":true}\r\n")
	require.NoError(t, err)
	lines, acknowledged := bufio.NewScanner(conn), 0
	w.awaitRuns(t, 2)

	_, err = io.WriteString(conn, "PUB a 0\r\n\r\nPING\r\n")
	require.NoError(t, err)
	for lines.Scan() && lines.Text() != "PONG" {
		if lines.Text() == "+OK" {
			acknowledged++
		}
	}
	assert.Equal(t, 2, acknowledged, "for CONNECT and PUB")
}
