package bench

import (
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// probe is a client that answers its own requests, to time one failover.
type probe struct {
	client
	t           *testing.T
	subject     string
	reconnected chan struct{}
}

func startProbe(t *testing.T, c contender, to target, opts ...nats.Option) *probe {
	return probeOn(t, c.connect(t, to, opts...))
}

func probeOn(t *testing.T, nc client) *probe {
	p := &probe{client: nc, t: t, subject: nats.NewInbox(), reconnected: make(chan struct{})}
	signal := sync.OnceFunc(func() { close(p.reconnected) })
	nc.SetReconnectHandler(func(*nats.Conn) { signal() })
	serveEmpty(t, nc.Conn, p.subject)
	p.roundTrip()
	return p
}

func (p *probe) roundTrip() {
	_, err := p.Request(p.subject, nil, testbed.Patience)
	require.NoError(p.t, err)
}

// recovery returns the milliseconds from start until the client has reconnected
// and made a round trip, or never.
func (p *probe) recovery(start time.Time, limit time.Duration) float64 {
	select {
	case <-p.reconnected:
		p.roundTrip()
		return millis(time.Since(start))
	case <-time.After(limit):
		return never
	}
}

// kill stops the connected server and times the recovery. The rest of the
// server's shutdown, after it has dropped the client, is not timed.
func (p *probe) kill(s *testbed.Server, limit time.Duration) float64 {
	require.Equal(p.t, s.ID(), p.ConnectedServerId())
	var wg sync.WaitGroup
	defer wg.Wait()
	start := time.Now()
	wg.Go(s.Stop)
	return p.recovery(start, limit)
}

// timePublishes publishes once a millisecond until stop, which returns the
// duration of the slowest call.
func timePublishes(t *testing.T, nc *nats.Conn) (stop func() time.Duration) {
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
			if !assert.NoError(t, err) {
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

// serveEmpty answers requests on subject.
func serveEmpty(t *testing.T, nc *nats.Conn, subject string) {
	_, err := nc.Subscribe(subject, func(m *nats.Msg) {
		_ = m.Respond(nil) // the request fails
	})
	require.NoError(t, err)
	require.NoError(t, nc.Flush())
}

func awaitAnswer(t *testing.T, nc *nats.Conn, subject string) {
	testbed.Eventually(t, func() bool {
		_, err := nc.Request(subject, nil, time.Second)
		return err == nil
	}, "no answer on %s", subject)
}
