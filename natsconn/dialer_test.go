package natsconn_test

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

// resolving returns a resolver that answers every name with 127.0.0.1 up to
// 127.0.0.n, from a responder on loopback.
func resolving(t *testing.T, n byte) *net.Resolver {
	t.Helper()
	conn, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for buf := make([]byte, 1500); ; {
			size, from, err := conn.ReadFrom(buf)
			var m dnsmessage.Message
			if err != nil || m.Unpack(buf[:size]) != nil {
				return
			}
			m.Response, m.Authoritative = true, true
			for q, i := m.Questions[0], byte(1); q.Type == dnsmessage.TypeA && i <= n; i++ {
				m.Answers = append(m.Answers, dnsmessage.Resource{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
					Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, i}},
				})
			}
			answer, _ := m.Pack()
			_, _ = conn.WriteTo(answer, from)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", conn.LocalAddr().String())
	}}
}

func TestAddressesOfANameRaceAndTheNameIsVerified(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	live, silent := testbed.StartServer(t, testbed.TLS(ca.ServerConfig("nats.test"))), testbed.StartSilent(t)
	// Addresses are shuffled, so the order of dialling decides which is which.
	targets := []string{strings.TrimPrefix(testbed.DeadURL(t), "nats://"), silent.HostPort(), live.HostPort()}
	var dialled list[string]
	var n atomic.Int32
	dialer := dialerFunc(func(address string) (net.Conn, error) {
		dialled.add(address)
		return new(net.Dialer).DialContext(t.Context(), "tcp", targets[(n.Add(1)-1)%3])
	})
	c := connectURL(t, "tls://nats.test:4000", nats.Secure(ca.ClientConfig()),
		nats.Dialer(&net.Dialer{Resolver: resolving(t, 3)}), nats.SetCustomDialer(dialer))

	state, err := c.TLSConnectionState()
	require.NoError(t, err)
	assert.Equal(t, "nats.test", state.ServerName)
	assert.Equal(t, []string{"tls://nats.test:4000"}, c.Servers())
	assert.ElementsMatch(t, []string{"127.0.0.1:4000", "127.0.0.2:4000", "127.0.0.3:4000"}, dialled.all())
	testbed.Eventually(t, func() bool { return silent.Accepted() == 1 && silent.Open() == 0 })

	other := inOrder(at(strings.Replace(live.URL(), "127.0.0.1", "other.test", 1)))
	err = failure(t, other, nats.Secure(ca.ClientConfig()), nats.Dialer(&net.Dialer{Resolver: resolving(t, 1)}))
	assert.ErrorAs(t, err, new(x509.HostnameError))
}

func TestCustomDialerGetsTheAddress(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{"": "127.0.0.1:4222", "nats.test/, ,": "nats.test:4222"} {
		refuse := dialerFunc(func(address string) (net.Conn, error) { return nil, errors.New("asked for " + address) })
		_, err := natsconn.ConnectURL(url, nats.SetCustomDialer(refuse), nats.SkipHostLookup())
		assert.ErrorContains(t, err, "asked for "+want)
	}
}

func TestCustomDialerThatReturnsNothing(t *testing.T) {
	t.Parallel()
	nothing := dialerFunc(func(string) (conn net.Conn, err error) { return conn, err })
	assert.ErrorContains(t, failure(t, inOrder(at(testbed.DeadURL(t))), nats.SetCustomDialer(nothing)), "custom dialer")
}

func TestStuckCustomDialerHoldsNothingUp(t *testing.T) {
	t.Parallel()
	stuck, s := testbed.StartSilent(t), testbed.StartServer(t)
	release := make(chan struct{})
	cfg := inOrder(at(stuck.URL()), at(s.URL()))
	cfg.MaxParallel = 2
	c := connect(t, cfg, nats.SetCustomDialer(dialerFunc(func(address string) (net.Conn, error) {
		if address == stuck.HostPort() {
			<-release
		}
		return new(net.Dialer).DialContext(t.Context(), "tcp", address)
	})))
	subscribe(t, c)()
	c.Close()

	close(release)
	testbed.Eventually(t, func() bool { return stuck.Accepted() == 1 && stuck.Open() == 0 }, "the late connection stays open")
}

func TestInProcessServer(t *testing.T) {
	t.Parallel()
	s := testbed.StartServer(t, testbed.Token("tok"))
	c := connectURL(t, "", nats.InProcessServer(s.Server), nats.Token("tok"))
	echo := subscribe(t, c)
	echo()
	require.NoError(t, c.ForceReconnect())
	echo()
	assert.Equal(t, "pipe", c.ConnectedAddr())

	_, err := natsconn.ConnectURL("", nats.InProcessServer(s.Server), nats.Timeout(testbed.Patience))
	assert.ErrorIs(t, err, nats.ErrAuthorization)
}
