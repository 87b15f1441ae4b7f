package bench

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/internal/testbed"
)

// partitionLimit is twice natscout's target. The servers themselves take minutes.
const partitionLimit = 16 * time.Second

// partition silences the routes of the connected node of a cluster of three, and
// times the client until it has an answer from the other two.
func partition(t *testing.T) trial {
	return func(t *testing.T, c contender, _ int) []float64 {
		cluster := testbed.StartSplitCluster(t, 3)
		victim, others := cluster.Nodes[0], cluster.Nodes[1:]
		c.config.Health = []health.Check{health.Majority()}
		p := startProbe(t, c, at(victim.URL(), others[0].URL(), others[1].URL()), append(c.quickPings(), nats.DontRandomize())...)
		serveEmpty(t, connectPlain(t, others[0].URL()), "larger.side")
		awaitAnswer(t, p.Conn, "larger.side")
		// The first check ends after a second. The split comes at no fixed point between two later ones.
		time.Sleep(2*time.Second + rand.N(2*time.Second))
		require.Equal(t, victim.ID(), p.ConnectedServerId())

		cluster.Split(victim)
		start := time.Now()
		if p.recovery(start, partitionLimit) == never {
			return []float64{never}
		}
		awaitAnswer(t, p.Conn, "larger.side")
		return []float64{millis(time.Since(start))}
	}
}
