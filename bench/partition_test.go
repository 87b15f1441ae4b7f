package bench

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/natscouttest"
)

// partitionLimit is twice natscout's target. The servers themselves take minutes.
const partitionLimit = 16 * time.Second

// partition silences the routes of the connected node of a cluster of three, and
// times the client until it has an answer from the other two.
func partition(t *testing.T) trial {
	return func(t *testing.T, c contender, _ int) []float64 {
		nodes := natscouttest.NewCluster(t, natscouttest.Config{}).Servers()
		victim, others := nodes[0], nodes[1:]
		c.config.Health = []health.Check{health.Majority()}
		p := startProbe(t, c, at(victim.URL(), others[0].URL(), others[1].URL()), append(c.quickPings(), nats.DontRandomize())...)
		serveEmpty(t, connectPlain(t, others[0].URL()), "larger.side")
		awaitAnswer(t, p.Conn, "larger.side")
		// The first check ends after a second. The split comes at no fixed point between two later ones.
		time.Sleep(2*time.Second + rand.N(2*time.Second))
		require.Equal(t, victim.Name(), p.ConnectedServerName())

		victim.CutOff()
		start := time.Now()
		if p.recovery(start, partitionLimit) == never {
			return []float64{never}
		}
		awaitAnswer(t, p.Conn, "larger.side")
		return []float64{millis(time.Since(start))}
	}
}
