package etcd_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

const (
	key    = "/nats/a-1"
	record = `{"url":"nats://a:1"}`
)

type change struct {
	state discovery.RegistrationState
	err   error
}

type registration struct {
	t       *testing.T
	changes chan change
	stop    func() error
}

// register runs r for the server a:1, renewing it every second.
func register(t *testing.T, client *clientv3.Client, r discovery.Registration) registration {
	changes, ended := make(chan change, 1024), make(chan error, 1)
	r.Server.URL, r.TTL = "a:1", 3*time.Second
	r.OnChange = func(state discovery.RegistrationState, err error) { changes <- change{state, err} }
	ctx, cancel := context.WithCancel(t.Context())
	go func() { ended <- etcd.Register(ctx, client, "/nats", r) }()
	stop := sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	t.Cleanup(func() { _ = stop() }) // tests that care have called it
	return registration{t, changes, stop}
}

// until waits for a state, and returns its cause.
func (r registration) until(state discovery.RegistrationState) error {
	r.t.Helper()
	for {
		if c := testbed.Receive(r.t, r.changes); c.state == state {
			return c.err
		}
	}
}

type entry struct {
	value    string
	lease    clientv3.LeaseID
	revision int64
}

// stored returns what etcd holds at key, which is zero if nothing.
func stored(t *testing.T, client *clientv3.Client) entry {
	got, err := client.Get(t.Context(), key)
	require.NoError(t, err)
	if len(got.Kvs) == 0 {
		return entry{}
	}
	kv := got.Kvs[0]
	return entry{string(kv.Value), clientv3.LeaseID(kv.Lease), kv.ModRevision}
}

func awaitRecord(t *testing.T, client *clientv3.Client) entry {
	t.Helper()
	var got entry
	testbed.Eventually(t, func() bool {
		got = stored(t, client)
		return got.value == record && got.lease != clientv3.NoLease
	})
	return got
}

func TestRegisterFollowsTheServer(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, kind etcdbed.Option) {
		c := etcdbed.Start(t, kind).Client()
		var down atomic.Bool
		errDown, drain := errors.New("down"), make(chan struct{})
		r := register(t, c, discovery.Registration{Drain: drain, CheckEvery: 10 * time.Millisecond, Check: func(context.Context) error {
			if down.Load() {
				return errDown
			}
			return nil
		}})
		startWatch(t, etcd.New(c, "/nats", watchOnly)).until(t, "nats://a:1")
		lease, err := c.TimeToLive(t.Context(), awaitRecord(t, c).lease)
		require.NoError(t, err)
		assert.EqualValues(t, 3, lease.GrantedTTL)

		down.Store(true)
		require.ErrorIs(t, r.until(discovery.StateWithdrawn), errDown)
		assert.Zero(t, stored(t, c))
		down.Store(false)
		awaitRecord(t, c)

		close(drain)
		require.NoError(t, r.until(discovery.StateDraining))
		assert.JSONEq(t, `{"url":"nats://a:1","draining":true}`, stored(t, c).value)

		require.NoError(t, r.stop())
		assert.Zero(t, stored(t, c))
		leases, err := c.Leases(t.Context())
		require.NoError(t, err)
		assert.Empty(t, leases.Leases)
	})
}

func TestRegisterComesBack(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, kind etcdbed.Option) {
		e := etcdbed.Start(t, kind)
		c := e.Client()
		r := register(t, c, discovery.Registration{})

		_, err := c.Revoke(t.Context(), awaitRecord(t, c).lease)
		require.NoError(t, err)
		awaitRecord(t, c)

		e.Delete(key)
		awaitRecord(t, c)

		e.Put(key, record) // without a lease it would never expire
		awaitRecord(t, c)

		e.Stop()
		require.ErrorContains(t, r.until(discovery.StateUnknown), "etcd at "+e.Endpoint())
		e.Restart()
		require.NoError(t, r.until(discovery.StateListed))
		awaitRecord(t, c)
	})
}

func TestRenewalWritesNothing(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	reads := make(chan struct{}, 1024)
	register(t, spyOn(t, e, func(*clientv3.GetResponse) { reads <- struct{}{} }), discovery.Registration{})
	first := awaitRecord(t, e.Client())
	for range 5 { // longer than the TTL
		testbed.Receive(t, reads)
	}
	assert.Equal(t, first, stored(t, e.Client()))
}

func TestRegisterLeavesASuccessorAlone(t *testing.T) {
	t.Parallel()
	c := etcdbed.Start(t).Client()
	old := register(t, c, discovery.Registration{})
	require.NoError(t, old.until(discovery.StateListed))
	successor := register(t, c, discovery.Registration{Server: discovery.Server{Name: "new"}})
	require.NoError(t, successor.until(discovery.StateListed))
	want := stored(t, c)
	require.Contains(t, want.value, "new")

	require.ErrorContains(t, old.until(discovery.StateUnknown), "another registration has taken the key over")
	require.NoError(t, old.stop())
	assert.Equal(t, want, stored(t, c))
}

func TestRegisterOutlivesItsToken(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t, etcdbed.TokenTTL(2*time.Second))
	root, user := enableAuth(t, e, clientv3.PermissionType(clientv3.PermReadWrite))
	r := register(t, user, discovery.Registration{})
	awaitRecord(t, root)
	outliveTokens(t, e)
	_, err := root.Delete(t.Context(), key)
	require.NoError(t, err)
	awaitRecord(t, root)
	require.NoError(t, r.stop())
	assert.Zero(t, stored(t, root))
}

// countedLogins counts the logins of a client.
type countedLogins struct {
	clientv3.Auth
	count atomic.Int32
}

func (c *countedLogins) Authenticate(ctx context.Context, name, password string) (*clientv3.AuthenticateResponse, error) {
	c.count.Add(1)
	return c.Auth.Authenticate(ctx, name, password)
}

func TestRenewalsShareOneLogin(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, kind etcdbed.Option) {
		root, user := enableAuth(t, etcdbed.Start(t, kind), clientv3.PermissionType(clientv3.PermReadWrite))
		logins, reads := &countedLogins{Auth: user.Auth}, make(chan struct{}, 1024)
		user.Auth = logins
		user.KV = spyKV{user.KV, func(*clientv3.GetResponse) { reads <- struct{}{} }}

		register(t, user, discovery.Registration{})
		first := awaitRecord(t, root)
		for range 6 { // Each renewal reads the key, and these take longer than the TTL.
			testbed.Receive(t, reads)
		}
		assert.Equal(t, first, stored(t, root))

		_, err := root.Revoke(t.Context(), first.lease)
		require.NoError(t, err)
		awaitRecord(t, root)
		assert.EqualValues(t, 1, logins.count.Load())
	})
}

// The in-process client of an embedded etcd is built like this one.
func TestRegisterWithAClientThatHasNoConnection(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	reads := make(chan struct{}, 1024)
	client := clientv3.NewCtxClient(t.Context())
	client.KV = spyKV{e.Client().KV, func(*clientv3.GetResponse) { reads <- struct{}{} }}
	client.Lease = e.Client().Lease
	register(t, client, discovery.Registration{})
	first := awaitRecord(t, e.Client())
	for range 5 { // longer than the TTL
		testbed.Receive(t, reads)
	}
	assert.Equal(t, first, stored(t, e.Client()))
}

func TestRegisterThroughABlackHole(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	proxy := testbed.StartProxy(t, e.Endpoint())
	reads := make(chan struct{}, 1024)
	client := newClient(t, proxy.HostPort())
	client.KV = spyKV{client.KV, func(*clientv3.GetResponse) { reads <- struct{}{} }}
	r := register(t, client, discovery.Registration{})
	for range 2 { // The second read follows the renewal that opens the stream.
		testbed.Receive(t, reads)
	}

	proxy.Freeze()
	require.ErrorIs(t, r.until(discovery.StateUnknown), context.DeadlineExceeded)
	proxy.Thaw()
	require.NoError(t, r.until(discovery.StateListed))
	awaitRecord(t, e.Client())
}

func TestRegisterRefuses(t *testing.T) {
	t.Parallel()
	c := etcdbed.Start(t).Client()
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	good := discovery.Registration{Server: discovery.Server{URL: "a:1"}}
	for want, err := range map[string]error{
		"client is nil":     etcd.Register(ctx, nil, "/nats", good),
		"prefix is empty":   etcd.Register(ctx, c, "", good),
		"holds credentials": etcd.Register(ctx, c, "/nats", discovery.Registration{Server: discovery.Server{URL: "u:hunter2@a:1"}}),
	} {
		require.ErrorIs(t, err, discovery.ErrMisconfigured)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	assert.Zero(t, stored(t, c))
}
