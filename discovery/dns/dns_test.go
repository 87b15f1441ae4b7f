package dns_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/dns"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/dnsbed"
	"github.com/natscout/natscout/natsconn"
)

const service = "_nats._tcp.example.test"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// first returns b's first list, with its warnings one to a line.
func first(t *testing.T, b discovery.Backend) (list []discovery.Server, warnings string, err error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ctx = discovery.WithWarnings(ctx, func(err error) { warnings += err.Error() + "\n" })
	if err = b.Watch(ctx, func(l []discovery.Server) { list = l; cancel() }); ctx.Err() != nil {
		err = nil
	}
	return list, warnings, err
}

func firstURLs(t *testing.T, b discovery.Backend) (urls []string) {
	t.Helper()
	list, _, err := first(t, b)
	require.NoError(t, err, b)
	for _, s := range list {
		urls = append(urls, s.URL)
	}
	return urls
}

// both returns a backend of each kind, over a server that lists n records.
func both(bed *dnsbed.Server, n int, opts ...dns.Option) []discovery.Backend {
	var records []net.SRV
	var ips []string
	for i := range n {
		records = append(records, net.SRV{Target: fmt.Sprintf("n%d.example.test", i), Port: 4222})
		ips = append(ips, fmt.Sprintf("127.0.0.%d", i+1))
	}
	bed.SetSRV(service, records)
	bed.SetHost("nats.example.test", ips...)
	opts = append(opts, dns.Resolver(bed.Resolver()))
	return []discovery.Backend{dns.SRV(service, opts...), dns.Host("nats.example.test", opts...)}
}

func TestHostContract(t *testing.T) {
	bed := dnsbed.Start(t)
	discoverytest.Contract(t, discoverytest.Subject{
		Backend:    dns.Host("nats.example.test:4222", dns.Resolver(bed.Resolver()), dns.PollEvery(10*time.Millisecond)),
		NoPriority: true,
		Set: func(servers []discovery.Server) {
			var ips []string
			for _, s := range servers {
				ips = append(ips, strings.TrimSuffix(s.Key(), ":4222"))
			}
			bed.SetHost("nats.example.test", ips...)
		},
	})
}

func TestSRVContract(t *testing.T) {
	// A target cannot be an address, so each has a suffix while it is in DNS.
	const suffix = ".example.test."
	bed := dnsbed.Start(t)
	b := dns.SRV(service, dns.Resolver(bed.Resolver()), dns.PollEvery(10*time.Millisecond))
	discoverytest.Contract(t, discoverytest.Subject{
		Backend: discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
			return b.Watch(ctx, func(list []discovery.Server) {
				for i := range list {
					list[i].URL = strings.Replace(list[i].URL, suffix, "", 1)
				}
				update(list)
			})
		}),
		Set: func(servers []discovery.Server) {
			var records []net.SRV
			for _, s := range servers {
				target := strings.TrimSuffix(s.Key(), ":4222") + suffix
				records = append(records, net.SRV{Target: target, Port: 4222, Priority: uint16(s.Priority)})
			}
			bed.SetSRV(service, records)
		},
	})
}

func TestSRVRecords(t *testing.T) {
	bed := dnsbed.Start(t)
	bed.SetSRV(service, []net.SRV{
		{Target: "a.test", Port: 443, Priority: 20},
		{Target: "C.test", Port: 443, Priority: 10, Weight: 90},
		{Target: "b.test", Port: 8443, Priority: 10, Weight: 10},
		{Target: "noport.test"},
		{Target: "<b>.test", Port: 443},
	})
	r := bed.Resolver()
	settings := discovery.Settings{Resolver: r}
	b := dns.SRV(service, dns.Resolver(r), dns.Scheme("WSS"), dns.Path("nats"), dns.Profile("edge"), nil)
	require.Equal(t, "dns SRV "+service, fmt.Sprint(b))

	for range 10 { // Go shuffles by weight
		list, warnings, err := first(t, b)
		require.NoError(t, err)
		require.Equal(t, []discovery.Server{
			{URL: "wss://b.test.:8443/nats", Priority: 10, Weight: 10, Profile: "edge", Settings: settings},
			{URL: "wss://c.test.:443/nats", Priority: 10, Weight: 90, Profile: "edge", Settings: settings},
			{URL: "wss://a.test.:443/nats", Priority: 20, Profile: "edge", Settings: settings},
		}, list)
		require.Contains(t, warnings, "skipped noport.test.:0")
		require.Contains(t, warnings, "skipped part of SRV")
	}
}

func TestSRVTargetLocalhostIsLeftToTheHostsFile(t *testing.T) {
	bed := dnsbed.Start(t)
	bed.SetSRV(service, []net.SRV{{Target: "localhost", Port: 4222}})
	require.Equal(t, []string{"nats://localhost:4222"}, firstURLs(t, dns.SRV(service, dns.Resolver(bed.Resolver()))))
}

func TestHostHeaderHasNoFinalDot(t *testing.T) {
	hosts := make(chan string, 64)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case hosts <- r.Host:
		default:
		}
		http.NotFound(w, r)
	}))
	defer web.Close()
	port := web.Listener.Addr().(*net.TCPAddr).Port

	bed := dnsbed.Start(t)
	bed.SetHost("n1.test", "127.0.0.1")
	bed.SetSRV(service, []net.SRV{{Target: "n1.test", Port: uint16(port)}})
	_, err := natsconn.Connect(t.Context(), natsconn.Config{
		Backends: []discovery.Backend{dns.SRV(service, dns.Resolver(bed.Resolver()), dns.Scheme("ws"))},
	})
	require.ErrorContains(t, err, "404")
	require.Equal(t, fmt.Sprint("n1.test:", port), testbed.Receive(t, hosts))
}

// Gossip over a WebSocket is used only if the server announces the address that
// was dialled, and servers announce their names without a final dot.
func TestWebSocketGossipIgnoresTheFinalDot(t *testing.T) {
	var records []net.SRV
	testbed.StartCluster(t, 2, testbed.WebSocket(t), func(o *server.Options) {
		o.Websocket.Advertise = fmt.Sprint("n.test:", o.Websocket.Port)
		records = append(records, net.SRV{Target: "n.test", Port: uint16(o.Websocket.Port)})
	})
	bed := dnsbed.Start(t)
	bed.SetHost("n.test", "127.0.0.1")
	bed.SetSRV(service, records[:1])
	conn, err := natsconn.Connect(t.Context(), natsconn.Config{
		Backends: []discovery.Backend{dns.SRV(service, dns.Resolver(bed.Resolver()), dns.Scheme("ws"))},
	})
	require.NoError(t, err)
	defer conn.Close()
	peer := fmt.Sprint("ws://n.test:", records[1].Port)
	testbed.Eventually(t, func() bool { return slices.Contains(conn.DiscoveredServers(), peer) })
}

func TestSRVNotOffered(t *testing.T) {
	bed := dnsbed.Start(t)
	bed.SetSRV(service, []net.SRV{{Target: "."}})
	list, warnings, err := first(t, dns.SRV(service, dns.Resolver(bed.Resolver())))
	require.NoError(t, err)
	require.Empty(t, list)
	require.Contains(t, warnings, "not offered")
}

func TestHostRecords(t *testing.T) {
	bed := dnsbed.Start(t)
	bed.SetHost("nats.test", "::1", "127.0.0.10", "127.0.0.2", "127.0.0.2")
	r := bed.Resolver()
	settings := discovery.Settings{Resolver: r, TLSName: "nats.test"}
	list, _, err := first(t, dns.Host("NATS.test.", dns.Resolver(r), dns.Scheme("wss")))
	require.NoError(t, err)
	require.Equal(t, []discovery.Server{
		{URL: "wss://127.0.0.2:443", Settings: settings},
		{URL: "wss://127.0.0.10:443", Settings: settings},
		{URL: "wss://[::1]:443", Settings: settings},
	}, list)
}

func TestNoRecordsIsAnEmptyList(t *testing.T) {
	bed := dnsbed.Start(t)
	r := dns.Resolver(bed.Resolver())
	for _, b := range append(both(bed, 0), dns.SRV("unknown.test", r), dns.Host("unknown.test", r)) {
		list, warnings, err := first(t, b)
		require.NoError(t, err, b)
		require.Empty(t, list, b)
		require.Contains(t, warnings, "no records", b)
	}
}

func TestFailureIsAnError(t *testing.T) {
	bed := dnsbed.Start(t)
	fails := func(backends []discovery.Backend, cause string) {
		t.Helper()
		for _, b := range backends {
			_, _, err := first(t, b)
			require.ErrorContains(t, err, "example.test: "+cause, b)
			require.NotErrorIs(t, err, discovery.ErrMisconfigured)
		}
	}
	bed.SetFault(dnsbed.ServFail)
	fails(both(bed, 2), "server misbehaving")
	bed.SetFault(dnsbed.ServFailA)
	for range 50 { // the answers for A and AAAA race
		fails(both(bed, 2)[1:], "server misbehaving")
	}
	bed.SetFault(dnsbed.Silent)
	fails(both(bed, 2, dns.RequestTimeout(100*time.Millisecond)), "")
	bed.Stop()
	fails(both(bed, 2, dns.RequestTimeout(time.Second)), "")
}

func TestLongAnswersArriveWhole(t *testing.T) {
	bed := dnsbed.Start(t)
	for _, fault := range []dnsbed.Fault{dnsbed.None, dnsbed.Truncate, dnsbed.CutSilently} {
		bed.SetFault(fault)
		for _, b := range both(bed, 200) {
			list, warnings, err := first(t, b)
			require.NoError(t, err)
			require.Len(t, list, 200, "%v with fault %d", b, fault)
			require.Empty(t, warnings)
		}
	}
	_, records, err := bed.Resolver().LookupSRV(t.Context(), "", "", service)
	require.NoError(t, err)
	require.Len(t, records, 1, "a plain look-up must fall for the fault")
}

func TestFallsBackToUDP(t *testing.T) {
	bed := dnsbed.Start(t)
	for _, fault := range []dnsbed.Fault{dnsbed.DropTCP, dnsbed.SilentTCP} {
		bed.SetFault(fault)
		for _, b := range both(bed, 3, dns.RequestTimeout(2*time.Second)) {
			list, warnings, err := first(t, b)
			require.NoError(t, err)
			require.Len(t, list, 3)
			require.Contains(t, warnings, "may be cut short")
		}
	}
}

func TestCancelEndsALookupInFlight(t *testing.T) {
	bed := dnsbed.Start(t)
	bed.SetFault(dnsbed.Silent)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := bed.Resolver().Dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		cancel()
		return patientConn{conn}, nil
	}}
	done := make(chan error, 1)
	go func() { done <- dns.SRV(service, dns.Resolver(r)).Watch(ctx, func([]discovery.Server) {}) }()
	require.ErrorIs(t, testbed.Receive(t, done), context.Canceled)
}

// patientConn has no deadline, so that only Close can end a read.
type patientConn struct{ net.Conn }

func (patientConn) SetDeadline(time.Time) error { return nil }

func TestMisconfigured(t *testing.T) {
	r := dns.Resolver(dnsbed.Start(t).Resolver())
	for _, tc := range []struct {
		backend discovery.Backend
		want    string
	}{
		{dns.SRV("", r), "needs a name"},
		{dns.SRV("a.test:4222", r), "needs a name"},
		{dns.SRV("nats://u:secret@a.test", r), "needs a name"},
		{dns.Host("", r), "is empty"},
		{dns.Host("a.test:0", r), "port"},
		{dns.Host("u:secret@a.test", r), "needs a name and a port"},
		{dns.Host("a.test", r, dns.Scheme("http")), "scheme must be"},
		{dns.Host("a.test", r, dns.Path("/x")), "only a ws"},
		{dns.Host("a.test", r, dns.PollEvery(-1)), "PollEvery"},
		{dns.Host("a.test", r, dns.RequestTimeout(-1)), "RequestTimeout"},
	} {
		_, _, err := first(t, tc.backend)
		require.ErrorIs(t, err, discovery.ErrMisconfigured)
		require.ErrorContains(t, err, tc.want)
		require.NotContains(t, fmt.Sprint(tc.backend, err), "secret")
	}
}

func TestConnectsByNamesThatOnlyTheResolverKnows(t *testing.T) {
	const name = "n1.example.test"
	ca := testbed.NewCA(t)
	s := testbed.StartServer(t, testbed.TLS(ca.ServerConfig(name)))
	addr, err := address.Parse(s.URL())
	require.NoError(t, err)

	bed := dnsbed.Start(t)
	bed.SetHost(name, addr.Host)
	bed.SetSRV(service, []net.SRV{{Target: name, Port: uint16(s.Addr().(*net.TCPAddr).Port)}})
	opts := []dns.Option{dns.Resolver(bed.Resolver()), dns.Scheme("tls")}

	for _, b := range []discovery.Backend{dns.SRV(service, opts...), dns.Host(name+":"+addr.Port, opts...)} {
		conn, err := natsconn.Connect(t.Context(), natsconn.Config{
			Backends: []discovery.Backend{b},
			Defaults: discovery.Settings{TLS: ca.ClientConfig()},
		})
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		require.Equal(t, s.ID(), conn.ConnectedServerId())
		state, err := conn.TLSConnectionState()
		require.NoError(t, err)
		require.Equal(t, name, state.ServerName)
	}
}
