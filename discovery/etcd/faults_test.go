package etcd_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

// vigilant finds a silent etcd out quickly.
var vigilant = []etcd.Option{etcd.RereadEvery(50 * time.Millisecond), etcd.RequestTimeout(time.Second)}

// supervised is a backend as a connection runs it.
type supervised struct {
	*catalog.Catalog
	t     *testing.T
	stale chan error
}

func supervise(t *testing.T, client *clientv3.Client, opts ...etcd.Option) supervised {
	s := supervised{t: t, stale: make(chan error, 1024)}
	s.Catalog = catalog.New(t.Context(), catalog.Options{
		Backends: []discovery.Backend{etcd.New(client, "/nats", opts...)},
		Emit: func(e failover.Event) {
			if e, ok := e.(failover.BackendStale); ok {
				s.stale <- e.Err
			}
		},
	})
	return s
}

func (s supervised) keys() []string {
	var keys []string
	for _, e := range s.View().Entries {
		keys = append(keys, e.Key)
	}
	return keys
}

// fresh waits until the backend is not stale and lists just these servers.
func (s supervised) fresh(keys ...string) {
	s.t.Helper()
	testbed.Eventually(s.t, func() bool {
		return !s.Backends()[0].Stale && slices.Equal(s.keys(), keys)
	}, "no fresh list of %v", keys)
}

// staleWith waits until the backend is stale, checks that these servers still
// stand, and returns the cause.
func (s supervised) staleWith(keys ...string) error {
	s.t.Helper()
	var state failover.BackendState
	testbed.Eventually(s.t, func() bool {
		state = s.Backends()[0]
		return state.Stale
	}, "the backend did not go stale")
	assert.Equal(s.t, keys, s.keys())
	return state.Err
}

// A dropped connection stays dead for good, as when a firewall forgets it.
// This test comes first because gRPC allows no keepalive under 10 seconds.
func TestRecoversFromAConnectionThatStaysBlackHoled(t *testing.T) {
	t.Parallel()
	e := etcdbed.Start(t)
	e.Put("/nats/a", "a:1")
	proxy := testbed.StartProxy(t, e.Endpoint())
	var dialled atomic.Bool
	firstByProxy := grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
		if !dialled.Swap(true) {
			addr = proxy.HostPort()
		}
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	})
	s := supervise(t, etcdbed.Connect(t, clientv3.Config{
		Endpoints: []string{e.Endpoint()}, DialOptions: []grpc.DialOption{firstByProxy},
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: time.Second,
	}), vigilant...)
	s.fresh("a:1")

	proxy.Freeze()
	require.ErrorIs(t, s.staleWith("a:1"), context.DeadlineExceeded)
	e.Put("/nats/a", "a:2")
	s.fresh("a:2")
}

func TestRecoversFromAPassingBlackHole(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, kind etcdbed.Option) {
		e := etcdbed.Start(t, kind)
		e.Put("/nats/a", "a:1")
		proxy := testbed.StartProxy(t, e.Endpoint())
		s := supervise(t, newClient(t, proxy.HostPort()), vigilant...)
		s.fresh("a:1")

		proxy.Freeze()
		require.ErrorContains(t, s.staleWith("a:1"), "etcd at "+proxy.HostPort())
		e.Put("/nats/a", "a:2")
		proxy.Thaw()
		s.fresh("a:2")
	})
}

func TestRecoversFromCompaction(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, kind etcdbed.Option) {
		e := etcdbed.Start(t, kind)
		e.Put("/nats/a", "a:1")
		read, compacted := make(chan struct{}), make(chan struct{})
		hold := sync.OnceFunc(func() {
			close(read)
			select {
			case <-compacted:
			case <-t.Context().Done():
			}
		})
		s := supervise(t, spyOn(t, e, func(*clientv3.GetResponse) { hold() }), watchOnly)

		testbed.Receive(t, read)
		e.Put("/nats/a", "a:2")
		last, err := e.Client().Put(t.Context(), "/nats/a", "a:3")
		require.NoError(t, err)
		_, err = e.Client().Compact(t.Context(), last.Header.Revision)
		require.NoError(t, err)
		close(compacted)

		require.ErrorIs(t, testbed.Receive(t, s.stale), rpctypes.ErrCompacted)
		s.fresh("a:3")
		e.Put("/nats/a", "a:4")
		s.fresh("a:4")
	})
}

func TestRecoversFromARestart(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, kind etcdbed.Option) {
		e := etcdbed.Start(t, kind)
		e.Put("/nats/a", "a:1")
		reading, watching := supervise(t, e.Client(), vigilant...), supervise(t, e.Client(), watchOnly)
		reading.fresh("a:1")
		watching.fresh("a:1")

		e.Stop()
		require.ErrorContains(t, reading.staleWith("a:1"), e.Endpoint())
		e.Restart()
		e.Put("/nats/a", "a:2")
		reading.fresh("a:2")
		watching.fresh("a:2")
	})
}

func TestRecoversFromLossOfTheLeader(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, kind etcdbed.Option) {
		members := etcdbed.StartCluster(t, 3, kind)
		first := etcdbed.Leader(t, members...)
		first.Put("/nats/a", "a:1")
		s := supervise(t, etcdbed.Connect(t, clientv3.Config{
			Endpoints: []string{members[0].Endpoint(), members[1].Endpoint(), members[2].Endpoint()},
		}), watchOnly, etcd.RequestTimeout(time.Second))
		s.fresh("a:1")

		first.Stop()
		second := etcdbed.Leader(t, slices.DeleteFunc(members, func(e *etcdbed.Etcd) bool { return e == first })[:2]...)
		second.Put("/nats/a", "a:2")
		s.fresh("a:2")

		second.Stop() // and with it the quorum
		require.Error(t, s.staleWith("a:2"))
		second.Restart()
		second.Put("/nats/a", "a:3")
		s.fresh("a:3")
	})
}

func TestRecoversFromARestoreOfAnOlderBackup(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, kind etcdbed.Option) {
		e := etcdbed.Start(t, kind)
		e.Put("/nats/a", "a:1")
		backup := e.Backup()
		for range 10 {
			e.Put("/nats/b", "b:1")
		}
		// Reads outlast the restart, so only the revision gives the restore away.
		s := supervise(t, e.Client(), etcd.RereadEvery(50*time.Millisecond), etcd.RequestTimeout(testbed.Patience))
		s.fresh("a:1", "b:1")

		e.Restore(backup)
		require.ErrorContains(t, testbed.Receive(t, s.stale), "the revision went back from 12 to 2")
		s.fresh("a:1")
		e.Put("/nats/c", "c:1")
		s.fresh("a:1", "c:1")
	})
}

// tokenlessLogin is the remedy that [etcd.New] describes for etcd 3.4, applied
// to logins alone so that root can still manage users.
type tokenlessLogin struct {
	clientv3.Auth
	anonymous *clientv3.Client
}

func (a tokenlessLogin) Authenticate(ctx context.Context, name, password string) (*clientv3.AuthenticateResponse, error) {
	return a.anonymous.Authenticate(ctx, name, password)
}

// enableAuth returns clients for root and for a user with access to /nats/ alone.
func enableAuth(t *testing.T, e *etcdbed.Etcd, access clientv3.PermissionType) (root, user *clientv3.Client) {
	ctx, c := t.Context(), e.Client()
	for _, name := range []string{"root", "user"} {
		_, err := c.UserAdd(ctx, name, "hunter2")
		require.NoError(t, err)
		_, err = c.RoleAdd(ctx, name)
		require.NoError(t, err)
		_, err = c.UserGrantRole(ctx, name, name)
		require.NoError(t, err)
	}
	_, err := c.RoleGrantPermission(ctx, "user", "/nats/", "/nats0", access)
	require.NoError(t, err)
	_, err = c.AuthEnable(ctx)
	require.NoError(t, err)
	login := func(name string) *clientv3.Client {
		client := etcdbed.Connect(t, clientv3.Config{Endpoints: []string{e.Endpoint()}, Username: name, Password: "hunter2"})
		if !e.Embedded() {
			client.Auth = tokenlessLogin{client.Auth, c}
		}
		return client
	}
	return login("root"), login("user")
}

// outliveTokens waits until every token issued so far has expired.
func outliveTokens(t *testing.T, e *etcdbed.Etcd) {
	login, err := e.Client().Authenticate(t.Context(), "root", "hunter2")
	require.NoError(t, err)
	ctx := metadata.AppendToOutgoingContext(t.Context(), rpctypes.TokenFieldNameGRPC, login.Token)
	require.Eventually(t, func() bool {
		_, err := e.Client().Get(ctx, "probe")
		return errors.Is(err, rpctypes.ErrInvalidAuthToken)
	}, testbed.Patience, 50*time.Millisecond)
}

func TestRecoversFromAnExpiredToken(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, kind etcdbed.Option) {
		e := etcdbed.Start(t, kind, etcdbed.TokenTTL(2*time.Second))
		e.Put("/nats/a", "a:1")
		root, user := enableAuth(t, e, clientv3.PermissionType(clientv3.PermRead))
		put := func(value string) {
			_, err := root.Put(t.Context(), "/nats/a", value)
			require.NoError(t, err)
		}
		setPassword := func(password string) {
			_, err := root.UserChangePassword(t.Context(), "user", password)
			require.NoError(t, err)
		}
		// The application's own watch holds the client's stream open on the old token.
		require.True(t, testbed.Receive(t, user.Watch(t.Context(), "/nats/x", clientv3.WithCreatedNotify())).Created)
		before := supervise(t, user, watchOnly)
		before.fresh("a:1")

		outliveTokens(t, e)
		after := supervise(t, user, watchOnly)
		after.fresh("a:1")
		put("a:2")
		before.fresh("a:2")
		after.fresh("a:2")
		assert.Empty(t, after.stale)

		// While no new token is to be had, the list is stale, and misses changes.
		setPassword("other")
		put("a:2") // prompts a read
		err := before.staleWith("a:2")
		put("a:3")
		require.ErrorIs(t, err, rpctypes.ErrAuthFailed)
		assert.NotContains(t, err.Error(), "hunter2")
		setPassword("hunter2")
		before.fresh("a:3")
	})
}
