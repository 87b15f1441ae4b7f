package natsconn_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
)

// handlers returns options that note each call of a handler.
func handlers(calls *list[string]) []nats.Option {
	note := func(name string) nats.ConnHandler { return func(*nats.Conn) { calls.add(name) } }
	return []nats.Option{
		nats.ConnectHandler(note("connected")), nats.ReconnectHandler(note("reconnected")), nats.ClosedHandler(note("closed")),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { calls.add(fmt.Sprint("disconnected, with error: ", err != nil)) }),
		nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0), nats.Timeout(testbed.Patience),
	}
}

func TestHandlersRunAsInNatsGo(t *testing.T) {
	t.Parallel()
	reconnected := func(t *testing.T, nc *nats.Conn) {
		testbed.Eventually(t, func() bool { return nc.Stats().Reconnects == 1 && nc.IsConnected() })
		require.NoError(t, nc.Flush())
		nc.Close()
	}
	lose := func(_ *testing.T, _ *nats.Conn, p *testbed.Proxy) { p.Close() }
	for name, tc := range map[string]struct {
		opts []nats.Option
		act  func(*testing.T, *nats.Conn, *testbed.Proxy)
	}{
		"Close": {nil, func(_ *testing.T, nc *nats.Conn, _ *testbed.Proxy) { nc.Close() }},
		"Drain": {nil, func(t *testing.T, nc *nats.Conn, _ *testbed.Proxy) { require.NoError(t, nc.Drain()) }},
		"cut":   {nil, func(t *testing.T, nc *nats.Conn, p *testbed.Proxy) { p.Cut(); reconnected(t, nc) }},
		"ForceReconnect": {nil, func(t *testing.T, nc *nats.Conn, _ *testbed.Proxy) {
			require.NoError(t, nc.ForceReconnect())
			reconnected(t, nc)
		}},
		"NoReconnect":                 {[]nats.Option{nats.NoReconnect()}, lose},
		"MaxReconnects 0":             {[]nats.Option{nats.MaxReconnects(0)}, lose},
		"MaxReconnects 2":             {[]nats.Option{nats.MaxReconnects(2)}, lose},
		"NoCallbacksAfterClientClose": {[]nats.Option{nats.MaxReconnects(2), nats.NoCallbacksAfterClientClose()}, lose},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testbed.StartServer(t)
			run := func(open func(string, ...nats.Option) (*nats.Conn, error)) ([]string, bool) {
				var calls list[string]
				p := testbed.StartProxy(t, s.URL())
				nc, err := open(p.URL(), append(handlers(&calls), tc.opts...)...)
				require.NoError(t, err)
				defer nc.Close()
				tc.act(t, nc, p)
				testbed.Eventually(t, func() bool { return slices.Contains(calls.all(), "closed") })
				return calls.all(), errors.Is(nc.LastError(), nats.ErrNoServers)
			}
			want, wantNoServers := run(nats.Connect)
			got, gotNoServers := run(func(url string, opts ...nats.Option) (*nats.Conn, error) {
				return connectURL(t, url, opts...).Conn, nil
			})
			assert.Equal(t, want, got)
			assert.Equal(t, wantNoServers, gotNoServers)
		})
	}
}

func TestMaxReconnectsCountsAttemptsPerServer(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t)
	var errs list[error]
	var pauses list[int]
	closed := make(chan struct{})
	c := connectURL(t, s.URL()+","+testbed.DeadURL(t), nats.DontRandomize(), nats.MaxReconnects(3),
		nats.CustomReconnectDelay(func(n int) time.Duration { pauses.add(n); return 0 }),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { errs.add(err) }),
		nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
	s.Stop()
	testbed.Receive(t, closed)

	require.ErrorAs(t, c.LastError(), new(*failover.ConnectError))
	assert.Equal(t, []int{1, 2, 3}, pauses.all())
	require.Len(t, errs.all(), 2*(1+3)+1, "one for each attempt of the immediate round and of three more, and the reason to give up")
	require.ErrorAs(t, errs.all()[0], new(*failover.AttemptError))
}

func TestGiveUpAfterKeepsTheCause(t *testing.T) {
	t.Parallel()
	s, rejecting := testbed.StartServer(t), testbed.StartServer(t, testbed.Token("tok"))
	cfg := inOrder(at(s.URL()), at(rejecting.URL()))
	cfg.GiveUpAfter = 1500 * time.Millisecond
	c := connect(t, cfg)
	s.Stop()
	testbed.Eventually(t, c.IsClosed)
	require.ErrorIs(t, c.LastError(), nats.ErrNoServers)
	require.ErrorIs(t, c.LastError(), nats.ErrAuthorization)
	require.ErrorContains(t, c.LastError(), "gave up after 1.5s")
}

func TestRetryOnFailedConnectAndForceReconnectInBackoff(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t)
	s.Stop()
	var calls list[string]
	errs := make(chan error, 8)
	c := connectURL(t, s.URL(), append(handlers(&calls), nats.RetryOnFailedConnect(true), nats.ReconnectWait(time.Hour),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { errs <- err }))...)
	assert.True(t, c.IsReconnecting())
	require.ErrorAs(t, testbed.Receive(t, errs), new(*failover.ConnectError))
	sub, err := c.SubscribeSync("early")
	require.NoError(t, err)
	require.NoError(t, c.Publish("early", nil))

	s.Restart()
	require.NoError(t, c.ForceReconnect())
	_, err = sub.NextMsg(testbed.Patience)
	require.NoError(t, err)
	testbed.Eventually(t, func() bool { return len(calls.all()) > 0 })
	assert.Equal(t, []string{"connected"}, calls.all())
}
