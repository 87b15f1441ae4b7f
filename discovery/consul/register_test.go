package consul_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
)

// registrar is a Register that runs until it is stopped or the test ends.
type registrar struct {
	tb   testing.TB
	stop func() error

	mu    sync.Mutex
	state discovery.RegistrationState
	cause error
}

func start(tb testing.TB, client *api.Client, r discovery.Registration, opts ...consul.RegisterOption) *registrar {
	ctx, cancel := context.WithCancel(tb.Context())
	done := make(chan error, 1)
	reg := &registrar{tb: tb, stop: sync.OnceValue(func() error { cancel(); return <-done })}
	r.OnChange = func(state discovery.RegistrationState, cause error) {
		reg.mu.Lock()
		defer reg.mu.Unlock()
		reg.state, reg.cause = state, cause
	}
	go func() { done <- consul.Register(ctx, client, "nats", r, opts...) }()
	tb.Cleanup(func() { _ = reg.stop() }) // the agent may be gone
	return reg
}

// await waits for a state, and returns its cause.
func (r *registrar) await(state discovery.RegistrationState) (cause error) {
	r.tb.Helper()
	testbed.Eventually(r.tb, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		cause = r.cause
		return r.state == state
	}, "the state never became %s", state)
	return cause
}

func (r *registrar) awaitListed() {
	r.tb.Helper()
	require.NoError(r.tb, r.await(discovery.StateListed))
}

func held(tb testing.TB, a *consulbed.Agent) map[string]*api.AgentService {
	tb.Helper()
	services, err := a.Client().Agent().Services()
	require.NoError(tb, err)
	return services
}

func TestRegisterReadsBack(t *testing.T) {
	t.Parallel()
	a := consulbed.Start(t, consulbed.ACLs(), consulbed.MutualTLS(testbed.NewCA(t)))
	client := a.NewClient(a.Addr(), a.Token(`service "nats" { policy = "write" }`))
	w := watch(t, consul.New(a.Client(), "nats", consul.Tags("edge")))
	for _, r := range []discovery.Registration{
		{Server: one[0]},
		{Server: discovery.Server{URL: "tls://[fe80::1%25lo]:4443"}, ID: `café,"1"`},
		{Server: discovery.Server{
			URL: "wss://localhost:443/a%40b/c", Name: " N 1", Zone: "é", Priority: -3, Weight: 65535,
			Draining: true, Profile: "hub", Labels: meta{"Rack": "7", "nats_other": ""},
		}},
	} {
		reg := start(t, client, r, nil, consul.RegisterTags("edge"))
		assert.Equal(t, listing{servers: []discovery.Server{r.Server}}, w.awaitLen(1))
		require.NoError(t, reg.stop())
		assert.Empty(t, held(t, a))
		w.awaitLen(0)
	}

	reader := a.NewClient(a.Addr(), a.Token(`service "nats" { policy = "read" }`))
	denied := start(t, reader, discovery.Registration{Server: one[0]})
	require.ErrorContains(t, denied.await(discovery.StateUnknown), "Permission denied")
}

func TestRegisterComesBack(t *testing.T) {
	t.Parallel()
	a := consulbed.Start(t)
	const id = "nats-127.0.0.1-4222"
	reg := start(t, a.Client(), discovery.Registration{Server: one[0], TTL: time.Second})
	restored := func() {
		t.Helper()
		testbed.Eventually(t, func() bool {
			checks, _, err := a.Client().Health().Checks("nats", nil)
			require.NoError(t, err)
			return len(checks) == 1 && assert.ObjectsAreEqual(one, mustFirst(t, consul.New(a.Client(), "nats")).servers)
		})
	}
	restored()

	require.NoError(t, a.Client().Agent().ServiceDeregister(id))
	restored()
	require.NoError(t, a.Client().Agent().CheckDeregister("natscout:"+id))
	restored()
	add(t, a, instance{ID: id, Port: 9})
	restored()

	a.Stop()
	require.ErrorContains(t, reg.await(discovery.StateUnknown), a.Addr())
	a.Restart()
	restored()
	reg.awaitListed()
}

func TestRegisterExpires(t *testing.T) {
	t.Parallel()
	a := consulbed.Start(t)
	proxy := testbed.StartProxy(t, a.Addr())
	reg := start(t, a.NewClient(proxy.HostPort(), ""), discovery.Registration{Server: one[0], TTL: time.Second})
	w := watch(t, consul.New(a.Client(), "nats"))
	w.awaitLen(1)

	proxy.Close()
	require.ErrorContains(t, reg.stop(), "will expire instead")
	w.awaitLen(0)
}

func TestRegisterFollowsCheckAndDrain(t *testing.T) {
	t.Parallel()
	a := consulbed.Start(t)
	var healthy atomic.Bool
	errDown, drain := errors.New("down"), make(chan struct{})
	reg := start(t, a.Client(), discovery.Registration{
		Server: one[0], ID: "n1", Drain: drain, CheckEvery: 10 * time.Millisecond,
		Check: func(context.Context) error {
			if healthy.Load() {
				return nil
			}
			return errDown
		},
	})
	require.ErrorIs(t, reg.await(discovery.StateWithdrawn), errDown)
	b := consul.New(a.Client(), "nats")
	assert.Empty(t, mustFirst(t, b).servers)

	w := watch(t, b)
	for _, n := range []int{1, 0, 1} {
		healthy.Store(n == 1)
		w.awaitLen(n)
	}

	require.NoError(t, a.Client().Agent().EnableServiceMaintenance("n1", ""))
	close(drain)
	require.NoError(t, reg.await(discovery.StateDraining))
	assert.Empty(t, mustFirst(t, b).servers, "a rewrite must not end the maintenance")
	require.NoError(t, a.Client().Agent().DisableServiceMaintenance("n1"))
	w.await(func(l listing) bool { return len(l.servers) == 1 && l.servers[0].Draining })
}

func TestRegisterYieldsToSuccessor(t *testing.T) {
	t.Parallel()
	a := consulbed.Start(t)
	old := start(t, a.Client(), discovery.Registration{Server: one[0], TTL: time.Second})
	old.awaitListed()
	lasting := discovery.Registration{Server: one[0], TTL: time.Hour}

	next := start(t, a.Client(), lasting)
	require.ErrorContains(t, old.await(discovery.StateUnknown), "taken over")
	require.NoError(t, next.stop())
	old.awaitListed()

	next = start(t, a.Client(), lasting)
	next.awaitListed()
	require.NoError(t, old.stop())
	assert.Equal(t, one, mustFirst(t, consul.New(a.Client(), "nats")).servers)
	require.NoError(t, next.stop())
	assert.Empty(t, held(t, a))
}

func TestRegisterRefuses(t *testing.T) {
	client := fake(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	many := meta{}
	for i := range 63 { // too many only once the server drains
		many["k"+strconv.Itoa(i)] = ""
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for cause, s := range map[string]discovery.Server{
		"credentials":    {URL: "nats://user:hunter2@localhost"},
		"query":          {URL: "ws://localhost/?k=hunter2"},
		"weight":         {URL: "localhost", Weight: 65536},
		`label "a.b"`:    {URL: "localhost", Labels: meta{"a.b": ""}},
		`"NATS_ZONE"`:    {URL: "localhost", Labels: meta{"NATS_ZONE": "a"}},
		`"consul-x"`:     {URL: "localhost", Labels: meta{"consul-x": "a"}},
		"limit of 512":   {URL: "localhost", Name: strings.Repeat("n", 513)},
		"needs 65 meta ": {URL: "localhost", Labels: many},
	} {
		err := consul.Register(ended, client, "nats", discovery.Registration{Server: s})
		require.ErrorIs(t, err, discovery.ErrMisconfigured, cause)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	good := discovery.Registration{Server: one[0]}
	require.ErrorIs(t, consul.Register(ended, nil, "nats", good), discovery.ErrMisconfigured)
	require.ErrorIs(t, consul.Register(ended, client, "nats", good, consul.RegisterTags("")), discovery.ErrMisconfigured)
	good.ID = ".."
	require.ErrorIs(t, consul.Register(ended, client, "nats", good), discovery.ErrMisconfigured)
}
