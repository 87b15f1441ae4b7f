package register_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/register"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

var n1 = discovery.Server{URL: "nats://127.0.0.1:4222"}

func setDraining(t *testing.T, b discovery.Backend, draining bool) {
	t.Helper()
	for i, id := range []string{"EARLIER", "ID", "ID"} { // It may be repeated, also for a new process.
		held, err := register.SetMark(t.Context(), b, n1, map[bool]string{true: id}[draining])
		require.NoError(t, err)
		require.Equal(t, draining || i == 0, held)
		awaitState(t, b, map[bool]discovery.RegistrationState{true: discovery.StateDraining, false: discovery.StateListed}[draining])
	}
	records, err := register.Records(t.Context(), b)
	require.NoError(t, err)
	for _, r := range records {
		require.Equal(t, r.Server.Draining, r.Server.Labels[register.MarkLabel] == "ID")
	}
}

func stateOf(t *testing.T, b discovery.Backend) discovery.RegistrationState {
	records, err := register.Records(t.Context(), b)
	require.NoError(t, err)
	state := discovery.StateWithdrawn
	for _, r := range records {
		switch {
		case r.Server.Key() != n1.Key():
			require.False(t, r.Server.Draining, "another server is marked")
		case r.Server.Draining:
			state = discovery.StateDraining
		default:
			state = discovery.StateListed
		}
	}
	return state
}

func awaitState(t *testing.T, b discovery.Backend, want discovery.RegistrationState) {
	t.Helper()
	testbed.Eventually(t, func() bool { return stateOf(t, b) == want }, "the server is not %s", want)
}

// testRegistration runs keep, and marks its record. settle lets the registry do whatever
// could undo a mark or its cancellation.
func testRegistration(t *testing.T, b discovery.Backend, keep func(context.Context, discovery.Registration) error, settle func(draining bool)) {
	var (
		once   atomic.Pointer[error] // the result of the next check
		checks atomic.Int64
		wg     sync.WaitGroup
	)
	once.Store(new(error))
	ctx, cancel := context.WithCancel(t.Context())
	defer wg.Wait()
	defer cancel()
	wg.Go(func() {
		// With so long a pause between checks, each one is followed by a renewal.
		assert.NoError(t, keep(ctx, discovery.Registration{Server: n1, TTL: 3 * time.Second, CheckEvery: time.Hour, Check: func(context.Context) error {
			defer checks.Add(1)
			return *once.Swap(new(error))
		}}))
	})
	renew := func() {
		from := checks.Load()
		testbed.Eventually(t, func() bool { return checks.Load() >= from+2 })
	}
	awaitState(t, b, discovery.StateListed)

	for _, draining := range []bool{true, false} {
		setDraining(t, b, draining)
		want := stateOf(t, b)
		settle(draining)
		renew()
		require.Equal(t, want, stateOf(t, b))
	}

	// A quick restart may be seen only as lame duck mode, and a crash only as a failure.
	for _, settled := range []bool{false, true} {
		for _, restart := range []error{discovery.ErrDraining, errDown} {
			setDraining(t, b, true)
			if settled {
				settle(true)
			}
			once.Store(&restart)
			awaitState(t, b, discovery.StateListed)
		}
	}
}

func TestEtcdKeepsAMarkUntilTheServerRestarts(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t, etcdbed.Program(program.Find(t, "etcd")))
	e.Put("/nats/other", "127.0.0.1:4223")
	testRegistration(t, etcd.New(e.Client(), "/nats"), func(ctx context.Context, r discovery.Registration) error {
		return etcd.Register(ctx, e.Client(), "/nats", r)
	}, func(bool) {})
}

func TestConsulKeepsAMarkUntilTheServerRestarts(t *testing.T) {
	t.Parallel()
	a := consulbed.Start(t, consulbed.ACLs())
	const rules = `service "nats" { policy = "write" } node_prefix "" { policy = "read" }`
	testRegistration(t, consul.New(a.NewClient(a.Addr(), a.Token(rules)), "nats"), func(ctx context.Context, r discovery.Registration) error {
		r.ID = "n1"
		return consul.Register(ctx, a.Client(), "nats", r)
	}, func(draining bool) {
		// A new token makes the agent compare its instances with the catalog, as it does every minute.
		token := a.Token(`service_prefix "" { policy = "write" } node_prefix "" { policy = "write" }`)
		_, err := a.Client().Agent().UpdateAgentACLToken(token, nil)
		require.NoError(t, err)
		testbed.Eventually(t, func() bool {
			held, _, err := a.Client().Agent().Service("n1", nil)
			require.NoError(t, err)
			return len(held.Tags) > 0 == draining
		})
	})
}

func TestEtcdRestoresARecordThatWasWrittenByHand(t *testing.T) {
	t.Parallel()
	c := etcdbed.Start(t).Client()
	b := etcd.New(c, "/nats")
	lease, err := c.Grant(t.Context(), 600)
	require.NoError(t, err)
	stored := func(lease clientv3.LeaseID) string {
		got, err := c.Get(t.Context(), "/nats/n1")
		require.NoError(t, err)
		require.EqualValues(t, lease, got.Kvs[0].Lease)
		return string(got.Kvs[0].Value)
	}
	for _, value := range []string{
		"127.0.0.1", "\ufefftls://127.0.0.1:4222\r\n", "\xff\xfe1\x002\x007\x00.\x000\x00.\x000\x00.\x001\x00",
		`{"Op":0,"Addr":"127.0.0.1:4222"}`, "{\n  \"URL\": \"127.0.0.1\", \"Draining\": \"false\", \"zone\": \"a\", \"owner\": 7\n}\n",
	} {
		for _, lease := range []clientv3.LeaseID{clientv3.NoLease, lease.ID} {
			_, err := c.Put(t.Context(), "/nats/n1", value, clientv3.WithLease(lease))
			require.NoError(t, err)
			want, err := discovery.ParseRecord([]byte(value))
			require.NoError(t, err)
			want.Draining = true

			setDraining(t, b, true)
			got, err := discovery.ParseRecord([]byte(stored(lease)))
			require.NoError(t, err)
			assert.Equal(t, want, got)
			setDraining(t, b, false)
			assert.Equal(t, value, stored(lease))
		}
	}

	own, large := `{"url":"127.0.0.1","draining":true}`, `{"url":"127.0.0.1","notes":"`+strings.Repeat("x", 40<<10)+`"}`
	for value, fails := range map[string]bool{own: false, large: true} {
		_, err := c.Put(t.Context(), "/nats/n1", value)
		require.NoError(t, err)
		_, err = register.SetMark(t.Context(), b, n1, "ID")
		assert.Equal(t, fails, err != nil, "%v", err)
		_, err = register.SetMark(t.Context(), b, n1, "")
		require.NoError(t, err)
		assert.Equal(t, value, stored(clientv3.NoLease))
	}
}

func TestEtcdKeepsAnEditToAMarkedRecord(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	b := etcd.New(e.Client(), "/nats")
	stored := func() string {
		got, err := e.Client().Get(t.Context(), "/nats/n1")
		require.NoError(t, err)
		return string(got.Kvs[0].Value)
	}
	for _, ids := range [][]string{{""}, {"LATER", ""}} {
		e.Put("/nats/n1", `{"url":"127.0.0.1","zone":"old"}`)
		setDraining(t, b, true)
		e.Put("/nats/n1", strings.Replace(stored(), `"old"`, `"new"`, 1))
		for _, id := range ids {
			_, err := register.SetMark(t.Context(), b, n1, id)
			require.NoError(t, err)
		}
		assert.JSONEq(t, `{"url":"127.0.0.1","zone":"new"}`, stored())
	}
}

func TestConsulRestoresAnInstanceThatWasWrittenByHand(t *testing.T) {
	t.Parallel()
	c := consulbed.Start(t).Client()
	tags, meta, weights := []string{"prod"}, map[string]string{"nats_zone": "a"}, api.AgentWeights{Passing: 3, Warning: 2}
	require.NoError(t, c.Agent().ServiceRegister(&api.AgentServiceRegistration{
		Name: "on-agent", Port: 4222, Tags: tags, Meta: meta, Weights: &weights,
		Check: &api.AgentServiceCheck{TTL: "10m", Status: api.HealthPassing},
	}))
	_, err := c.Catalog().Register(&api.CatalogRegistration{
		Node: "external", Address: "127.0.0.1",
		Service: &api.AgentService{ID: "n1", Service: "in-catalog", Port: 4222, Tags: tags, Meta: meta, Weights: weights},
	}, nil)
	require.NoError(t, err)

	for _, service := range []string{"on-agent", "in-catalog"} {
		b := consul.New(c, service)
		read := func() *api.ServiceEntry {
			entries, _, err := c.Health().Service(service, "", false, nil)
			require.NoError(t, err)
			e := entries[0]
			e.Service.ModifyIndex = 0
			for _, check := range e.Checks {
				check.ModifyIndex = 0
			}
			return e
		}
		awaitState(t, b, discovery.StateListed)
		before := read()
		setDraining(t, b, true)
		assert.Equal(t, "true", read().Service.Meta["nats_draining"], "released clients read only this")
		setDraining(t, b, false)
		assert.Equal(t, before, read())
	}
}

func TestNothingIsMarkedWithoutARecord(t *testing.T) {
	t.Parallel()
	for _, b := range []discovery.Backend{static.Servers(n1), etcd.New(etcdbed.Start(t).Client(), "/nats")} {
		found, err := register.SetMark(t.Context(), b, n1, "ID")
		require.NoError(t, err)
		assert.False(t, found)
	}
}
