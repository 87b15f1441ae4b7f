package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
	"github.com/natscout/natscout/selector"
)

// BenchmarkDefaultCheckCost counts the default checks in an account of 10,000 connections
// to three servers. 1,000 are natscout clients that use JetStream, each with a login of
// its own, so that they share no more than separate processes would. The others are bare
// connections that only count as such, so the rates are multiplied by ten. It takes
// 150 seconds:
//
//	go test ./bench -run '^$' -bench DefaultCheckCost -benchtime 1x
func BenchmarkDefaultCheckCost(b *testing.B) {
	const (
		connections, clients = 10_000, 1_000
		subject              = "$SYS.REQ.ACCOUNT.PING.STATZ"
		// No client has a second check in the first part, and each has one in the second.
		firstPart, secondPart, bucket = 50 * time.Second, 100 * time.Second, 10 * time.Second
	)
	nodes := testbed.StartCluster(b, 3).Servers()
	for i := range connections - clients {
		conn, err := nodes[i%3].InProcessConn()
		require.NoError(b, err)
		b.Cleanup(func() { _ = conn.Close() })
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		_, err = io.WriteString(conn, "CONNECT {\"verbose\":false}\r\n")
		require.NoError(b, err)
	}
	var fleet []*natsconn.Conn
	for i := range clients {
		cfg := natsconn.Config{Backends: []discovery.Backend{static.New(nodes[i%3].URL())}}
		c, err := natsconn.Connect(b.Context(), cfg, nats.UserInfo(fmt.Sprint("user", i), "ignored"))
		require.NoError(b, err)
		b.Cleanup(c.Close)
		fleet = append(fleet, c)
	}
	observer, err := nats.Connect(nodes[0].URL())
	require.NoError(b, err)
	defer observer.Close()
	checks, err := observer.SubscribeSync(subject)
	require.NoError(b, err)
	testbed.Eventually(b, func() bool {
		return !slices.ContainsFunc(nodes, func(n *testbed.Server) bool { return !n.GlobalAccount().SubscriptionInterest(subject) })
	})
	counted := 0
	countFor := func(d time.Duration) float64 {
		time.Sleep(d)
		total, _, err := checks.Pending()
		require.NoError(b, err)
		added := total - counted
		counted = total
		return float64(added) * connections / clients
	}

	for _, c := range fleet {
		require.NoError(b, c.PublishRequest("$JS.API.STREAM.NAMES", c.NewRespInbox(), nil))
	}
	b.ReportMetric(countFor(firstPart)/connections, "first-checks/client")
	var sum, peak float64
	for range secondPart / bucket {
		n := countFor(bucket)
		sum, peak = sum+n, max(peak, n)
	}
	b.ReportMetric(sum/secondPart.Seconds(), "checks/s")
	b.ReportMetric(peak/bucket.Seconds(), "peak-checks/s")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkDefaultCheckMove times clients on their defaults from the moment at which their
// server's routes fall silent until they are on another. Ten use JetStream, and ten make
// a request every 100 ms. Each has a login of its own.
//
//	go test ./bench -run '^$' -bench DefaultCheckMove -benchtime 1x
func BenchmarkDefaultCheckMove(b *testing.B) {
	nodes := natscouttest.NewCluster(b, natscouttest.Config{}).Servers()
	service, err := nats.Connect(nodes[1].URL())
	require.NoError(b, err)
	defer service.Close()
	_, err = service.Subscribe("service", func(m *nats.Msg) { _ = m.Respond(nil) })
	require.NoError(b, err)
	testbed.Eventually(b, func() bool { return nodes[0].Embedded().GlobalAccount().SubscriptionInterest("service") })

	var wg sync.WaitGroup
	left := map[string][]time.Time{"jetstream": make([]time.Time, 10), "requests": make([]time.Time, 10)}
	for kind, times := range left {
		for i := range times {
			cfg := natsconn.Config{Backends: []discovery.Backend{static.New(nodes[0].URL(), nodes[1].URL(), nodes[2].URL())}, Selector: selector.Ordered(), MaxParallel: 1}
			c, err := natsconn.Connect(b.Context(), cfg, nats.UserInfo(fmt.Sprint(kind, i), "ignored"))
			require.NoError(b, err)
			b.Cleanup(c.Close)
			if kind == "jetstream" {
				require.NoError(b, c.PublishRequest("$JS.API.STREAM.NAMES", c.NewRespInbox(), nil))
			}
			wg.Go(func() {
				for limit := time.Now().Add(testbed.Patience); c.ConnectedServerName() == nodes[0].Name() && time.Now().Before(limit); {
					if kind == "requests" {
						_, _ = c.Request("service", nil, 100*time.Millisecond) // It fails after the split.
					}
					time.Sleep(100 * time.Millisecond)
				}
				times[i] = time.Now()
			})
			time.Sleep(rand.N(200 * time.Millisecond))
		}
	}
	time.Sleep(2*time.Second + rand.N(2*time.Second))
	nodes[0].CutOff()
	start := time.Now()
	wg.Wait()
	for kind, times := range left {
		b.ReportMetric(slices.MinFunc(times, time.Time.Compare).Sub(start).Seconds(), kind+"-min-s")
		b.ReportMetric(slices.MaxFunc(times, time.Time.Compare).Sub(start).Seconds(), kind+"-max-s")
	}
	b.ReportMetric(0, "ns/op")
}
