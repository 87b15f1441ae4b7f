package bench

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
)

// How long to wait for a contender that may never recover.
const (
	// poolLimit lets nats.go on its defaults go through its pool twice.
	poolLimit = 4 * time.Second
	// frozenLimit is past natscout's 15 s for an idle client. The default pings of nats.go take minutes.
	frozenLimit = 16 * time.Second
)

func failoverScenarios() []scenario {
	within := func(limit time.Duration) []figure { return []figure{{unit: "failover ms", limit: limit}} }
	// This is as patient as the tuned client's pings.
	impatient := []contender{{name: "DeadAfter 0.6 s", config: natsconn.Config{DeadAfter: 600 * time.Millisecond}}}
	return []scenario{
		{name: "killed server", figures: within(testbed.Patience), turns: 51, start: killedServer},
		{
			name: "silent servers", turns: len(healthyPlaces), overlap: true, start: silentServers,
			figures: append(within(testbed.Patience), figure{unit: "worst Publish stall ms"}),
		},
		{name: "replaced cluster, listed before", figures: within(poolLimit), turns: 11, defaultTurns: 1, start: replacedCluster(true)},
		{name: "replaced cluster, listed after", figures: within(poolLimit), turns: 11, defaultTurns: 1, start: replacedCluster(false)},
		{
			name: "frozen server", figures: within(frozenLimit), turns: 5, defaultTurns: 1, overlap: true, start: frozenServer(false),
			variants: impatient,
		},
		{
			name: "frozen server, client writing", figures: within(frozenLimit), turns: 5, defaultTurns: 1, overlap: true, start: frozenServer(true),
			variants: impatient,
		},
		{name: "partition (health.Majority)", figures: within(partitionLimit), turns: 9, defaultTurns: 1, overlap: true, start: partition},
		{name: "mixed logins, TCP to TLS", figures: within(poolLimit), turns: 9, start: mixedServers(overTCP, overTLS)},
		{name: "mixed logins, TLS to TCP", figures: within(poolLimit), turns: 3, overlap: true, start: mixedServers(overTLS, overTCP)},
		{name: "mixed logins, TLS to WebSocket", figures: within(poolLimit), turns: 9, start: mixedServers(overTLS, overWebSocket)},
	}
}

// killedServer stops the connected node of a cluster of three.
func killedServer(t *testing.T) trial {
	cluster := testbed.StartCluster(t, 3)
	return func(t *testing.T, c contender, _ int) []float64 {
		p := startProbe(t, c, at(cluster.URLs()...))
		victim := cluster.ByID(p.ConnectedServerId())
		took := p.kill(victim, testbed.Patience)
		p.close()
		victim.Restart()
		return []float64{took}
	}
}

// silentServers stops the connected server, when eight of the nine others are silent.
func silentServers(t *testing.T) trial {
	list := startSilentList(t)
	return func(t *testing.T, c contender, turn int) []float64 {
		victim := testbed.StartServer(t)
		p := startProbe(t, c, at(slices.Insert(list(turn), 0, victim.URL())...), nats.DontRandomize())
		worstStall := timePublishes(t, p.Conn)
		took := p.kill(victim, testbed.Patience)
		return []float64{took, millis(worstStall())}
	}
}

// replacedCluster replaces a cluster of three by one that only etcd knows. The
// new one is listed either before the old one stops or after, and the clock
// starts with whichever comes second.
func replacedCluster(listFirst bool) func(*testing.T) trial {
	return func(t *testing.T) trial {
		r, next := startRegistry(t), testbed.StartCluster(t, 3).URLs()
		return func(t *testing.T, c contender, _ int) []float64 {
			old := testbed.StartCluster(t, 3)
			p := startProbe(t, c, r.target(t, c, old.URLs()))
			if listFirst {
				r.list(t, next)
				testbed.Eventually(t, func() bool { return c.kind == kindStock || slices.Contains(p.known(), next[0]) })
			}
			// With the connected node last, the client cannot stop over on another.
			connected := old.ByID(p.ConnectedServerId())
			for _, s := range old.Servers() {
				if s != connected {
					s.Stop()
				}
			}
			if listFirst {
				return []float64{p.kill(connected, poolLimit)}
			}
			connected.Stop()
			// The outage varies, so that it ends at no fixed point of a retry cycle.
			time.Sleep(100*time.Millisecond + rand.N(100*time.Millisecond))
			start := time.Now()
			r.list(t, next)
			return []float64{p.recovery(start, poolLimit)}
		}
	}
}

// frozenServer makes the connected server act like a stopped process, under a
// client that is idle or publishes once a millisecond.
func frozenServer(writing bool) func(*testing.T) trial {
	return func(t *testing.T) trial {
		healthy := testbed.StartServer(t)
		return func(t *testing.T, c contender, _ int) []float64 {
			victim := natscouttest.NewCluster(t, natscouttest.Config{Servers: 1}).Server("n1")
			p := startProbe(t, c, at(victim.URL(), healthy.URL()), append(c.quickPings(), nats.DontRandomize())...)
			require.Equal(t, victim.Name(), p.ConnectedServerName())
			if writing {
				stop := timePublishes(t, p.Conn)
				defer stop()
				defer victim.Resume() // A Publish may be waiting for room in the socket.
			}
			time.Sleep(rand.N(time.Second)) // to no fixed point between pings
			p.roundTrip()
			victim.Pause()
			return []float64{p.recovery(time.Now(), frozenLimit)}
		}
	}
}

// mixedServers fails over to a server with another transport and login. The
// logins are in the URLs, which is the one way for nats.go to have several.
func mixedServers(from, to transport) func(*testing.T) trial {
	return func(t *testing.T) trial {
		ca := testbed.NewCA(t)
		_, second := to.start(t, ca, testbed.Token("second"))
		second.URL = strings.Replace(second.URL, "://", "://second@", 1)
		return func(t *testing.T, c contender, _ int) []float64 {
			victim, first := from.start(t, ca, testbed.UserPassword("first", "secret"))
			first.URL = strings.Replace(first.URL, "://", "://first:secret@", 1)
			list, opts := reach(c, first, second)
			nc, err := c.dial(t.Context(), list, append(opts, nats.DontRandomize())...)
			if c.kind != kindNatscout && err != nil && strings.Contains(err.Error(), "mixing of websocket") {
				return []float64{refused}
			}
			require.NoError(t, err)
			t.Cleanup(nc.close)
			if c.kind != kindNatscout {
				// As an option this would make nats.go require TLS of every server.
				// Set now, it stands for an authority that the system trusts.
				nc.Opts.TLSConfig = ca.ClientConfig()
			}
			return []float64{probeOn(t, nc).kill(victim, poolLimit)}
		}
	}
}
