package bench

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// samples holds one duration for each trial.
type samples []time.Duration

func (s samples) median() time.Duration {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func reportMillis(b *testing.B, d time.Duration, name string) {
	b.ReportMetric(d.Seconds()*1000, name+"-ms")
}

// probe is a client that answers its own requests, to time one failover.
type probe struct {
	client
	b           *testing.B
	subject     string
	reconnected chan struct{}
}

func startProbe(b *testing.B, c contender, to target, opts ...nats.Option) *probe {
	p := &probe{b: b, subject: nats.NewInbox(), reconnected: make(chan struct{})}
	signal := sync.OnceFunc(func() { close(p.reconnected) })
	p.client = c.connect(b, to, append(opts, nats.ReconnectHandler(func(*nats.Conn) { signal() }))...)
	b.Cleanup(p.close)
	_, err := p.Subscribe(p.subject, func(m *nats.Msg) {
		_ = m.Respond(nil) // roundTrip notices a lost reply
	})
	require.NoError(b, err)
	p.roundTrip()
	return p
}

func (p *probe) roundTrip() {
	_, err := p.Request(p.subject, nil, testbed.Patience)
	require.NoError(p.b, err)
}

// recovers reports whether the client reconnects within limit. If it does, a
// request has made its round trip.
func (p *probe) recovers(limit time.Duration) bool {
	select {
	case <-p.reconnected:
		p.roundTrip()
		return true
	case <-time.After(limit):
		return false
	}
}

// kill stops the connected server and times the recovery. The rest of the
// server's shutdown, after it has dropped the client, is not timed.
func (p *probe) kill(s *testbed.Server, limit time.Duration) (took time.Duration, recovered bool) {
	require.Equal(p.b, s.ID(), p.ConnectedServerId())
	var wg sync.WaitGroup
	defer wg.Wait()
	start := time.Now()
	wg.Go(s.Stop)
	recovered = p.recovers(limit)
	return time.Since(start), recovered
}

// timePublishes publishes once a millisecond until stop, which returns the
// duration of the slowest call.
func timePublishes(b *testing.B, nc *nats.Conn) (stop func() time.Duration) {
	done, result := make(chan struct{}), make(chan time.Duration)
	go func() {
		var worst time.Duration
		defer func() { result <- worst }()
		payload := make([]byte, 128)
		tick := time.NewTicker(time.Millisecond)
		defer tick.Stop()
		for {
			start := time.Now()
			err := nc.Publish("load", payload)
			worst = max(worst, time.Since(start))
			if !assert.NoError(b, err) {
				return
			}
			select {
			case <-done:
				return
			case <-tick.C:
			}
		}
	}()
	return func() time.Duration {
		close(done)
		return <-result
	}
}
