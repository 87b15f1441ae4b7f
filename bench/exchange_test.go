package bench

import (
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// exchange is numbered traffic between a client and its peer: 5,000 messages a
// second each way, and 500 requests a second from the client.
type exchange struct {
	t                  *testing.T
	client, peer       *nats.Conn
	up, down, requests series
	failed             atomic.Int64
	stop               func()
}

func startExchange(t *testing.T, client, peer *nats.Conn) *exchange {
	x := &exchange{t: t, client: client, peer: peer}
	subscribe := func(nc *nats.Conn, subject string, handle nats.MsgHandler) {
		_, err := nc.Subscribe(subject, handle)
		require.NoError(t, err)
	}
	subscribe(client, "down", x.down.receive)
	subscribe(peer, "up", x.up.receive)
	subscribe(peer, "ask", func(m *nats.Msg) {
		x.requests.receive(m)
		_ = m.Respond(nil) // the request fails
	})
	serveEmpty(t, peer, "sync")
	x.sync()

	var wg sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	x.stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(x.stop)
	// A refused message counts as lost.
	wg.Go(func() { pace(ctx, 5000, func() { _ = client.Publish("up", x.up.next()) }) })
	wg.Go(func() { pace(ctx, 5000, func() { _ = peer.Publish("down", x.down.next()) }) })
	wg.Go(func() { pace(ctx, 500, func() { wg.Go(x.request) }) })
	return x
}

// pace calls do at a steady rate until ctx ends, and makes up for any stall.
func pace(ctx context.Context, perSecond float64, do func()) {
	start := time.Now()
	for done := 0.0; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		for due := time.Since(start).Seconds() * perSecond; done < due; done++ {
			do()
		}
	}
}

func (x *exchange) request() {
	if _, err := x.client.Request("ask", x.requests.next(), time.Second); err != nil {
		x.failed.Add(1)
	}
}

// sync waits for a round trip, which travels behind all that either end has
// subscribed to or sent, and then for the handlers to catch up.
func (x *exchange) sync() {
	awaitAnswer(x.t, x.client, "sync")
	for _, nc := range []*nats.Conn{x.client, x.peer} {
		done := make(chan struct{})
		require.NoError(x.t, nc.Barrier(func() { close(done) }))
		testbed.Receive(x.t, done)
	}
}

var exchangeFigures = []figure{
	{unit: "publishes lost"}, {unit: "deliveries lost"}, {unit: "duplicates"},
	{unit: "requests failed"}, {unit: "reconnects seen"},
}

// finish stops the traffic, lets it arrive, and returns a sample of exchangeFigures.
func (x *exchange) finish() []float64 {
	x.stop()
	x.sync()
	return []float64{
		float64(x.up.lost()), float64(x.down.lost()),
		float64(x.up.duplicates() + x.down.duplicates() + x.requests.duplicates()),
		float64(x.failed.Load()), float64(x.client.Stats().Reconnects),
	}
}

// series numbers messages, and counts how often each arrives.
type series struct {
	mu                 sync.Mutex
	arrived            []bool // by number
	received, distinct int
}

func (s *series) next() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrived = append(s.arrived, false)
	return binary.BigEndian.AppendUint64(nil, uint64(len(s.arrived)-1))
}

func (s *series) receive(m *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received++
	if n := binary.BigEndian.Uint64(m.Data); !s.arrived[n] {
		s.arrived[n] = true
		s.distinct++
	}
}

func (s *series) lost() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.arrived) - s.distinct
}

func (s *series) duplicates() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.received - s.distinct
}
