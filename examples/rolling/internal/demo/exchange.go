package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// That makes 5,000 messages a second each way, and 500 requests.
	beat            = 2 * time.Millisecond
	messagesPerBeat = 10
	// replyTimeout is long, so that a slow reply does not count as a lost one.
	replyTimeout = 3 * time.Second
	// deliveriesPerStep is how many deliveries show that messages are flowing.
	deliveriesPerStep = 1000
)

// score is what a restart cost one client.
type score struct {
	messages, lost, duplicated int
	requests, failed           int
	reconnects                 uint64
}

func (s score) String() string {
	return fmt.Sprintf("%d lost, %d dup, %d failed", s.lost, s.duplicated, s.failed)
}

// exchange is numbered traffic between a client and its peer: messages both
// ways, and requests from the client.
type exchange struct {
	client, peer *nats.Conn
	prefix       string // of its subjects
	reconnects   uint64 // the client's, at the start

	up, down, requests series
	failed             atomic.Int64

	cancel context.CancelFunc
	wg     sync.WaitGroup
}

func startExchange(ctx context.Context, client, peer *nats.Conn) (*exchange, error) {
	x := &exchange{client: client, peer: peer, prefix: nats.NewInbox() + ".", reconnects: client.Stats().Reconnects}
	subscribe := func(nc *nats.Conn, name string, handle nats.MsgHandler) error {
		_, err := nc.Subscribe(x.prefix+name, handle)
		return err
	}
	respond := func(m *nats.Msg) { _ = m.Respond(nil) } // the caller counts what goes missing
	err := errors.Join(
		subscribe(client, "down", x.down.receive),
		subscribe(peer, "up", x.up.receive),
		subscribe(peer, "ask", func(m *nats.Msg) { x.requests.receive(m); respond(m) }),
		subscribe(peer, "sync", respond),
	)
	if err == nil {
		err = x.sync(ctx)
	}
	if err != nil {
		return nil, err
	}
	ctx, x.cancel = context.WithCancel(ctx)
	x.wg.Go(func() {
		everyBeat(ctx, func() {
			x.publish(client, "up", &x.up)
			x.wg.Go(x.request)
		})
	})
	x.wg.Go(func() { everyBeat(ctx, func() { x.publish(peer, "down", &x.down) }) })
	return x, nil
}

func everyBeat(ctx context.Context, do func()) {
	tick := time.NewTicker(beat)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			do()
		}
	}
}

func (x *exchange) publish(nc *nats.Conn, name string, s *series) {
	for range messagesPerBeat {
		_ = nc.Publish(x.prefix+name, s.next()) // a refused message counts as lost
	}
}

func (x *exchange) request() {
	if _, err := x.client.Request(x.prefix+"ask", x.requests.next(), replyTimeout); err != nil {
		x.failed.Add(1)
	}
}

// sync waits for a round trip, which travels behind all that either end has
// subscribed to or sent, and then for the handlers to catch up.
func (x *exchange) sync(ctx context.Context) error {
	err := await(ctx, "the peer to answer", func() bool {
		_, err := x.client.Request(x.prefix+"sync", nil, time.Second)
		return err == nil
	})
	if err != nil {
		return err
	}
	var done atomic.Int64
	arrive := func() { done.Add(1) }
	if err := errors.Join(x.client.Barrier(arrive), x.peer.Barrier(arrive)); err != nil {
		return err
	}
	return await(ctx, "the handlers to catch up", func() bool { return done.Load() == 2 })
}

// awaitDeliveries waits for the client to get deliveriesPerStep more messages.
func (x *exchange) awaitDeliveries(ctx context.Context) error {
	want := x.down.received.Load() + deliveriesPerStep
	return await(ctx, "messages to be delivered", func() bool { return x.down.received.Load() >= want })
}

func (x *exchange) stop() {
	x.cancel()
	x.wg.Wait()
}

// finish stops the traffic, lets it arrive, and counts.
func (x *exchange) finish(ctx context.Context) (score, error) {
	x.stop()
	if err := x.sync(ctx); err != nil {
		return score{}, err
	}
	s := score{failed: int(x.failed.Load()), reconnects: x.client.Stats().Reconnects - x.reconnects}
	s.requests, _, s.duplicated = x.requests.count()
	for _, way := range []*series{&x.up, &x.down} {
		sent, lost, duplicated := way.count()
		s.messages += sent
		s.lost += lost
		s.duplicated += duplicated
	}
	return s, nil
}

// series numbers messages, and counts how often each arrives.
type series struct {
	received atomic.Int64

	mu     sync.Mutex
	copies []int // by number
}

func (s *series) next() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.copies = append(s.copies, 0)
	return binary.BigEndian.AppendUint64(nil, uint64(len(s.copies)-1))
}

func (s *series) receive(m *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.copies[binary.BigEndian.Uint64(m.Data)]++
	s.received.Add(1)
}

func (s *series) count() (sent, lost, duplicated int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range s.copies {
		if n == 0 {
			lost++
		}
		duplicated += max(0, n-1)
	}
	return len(s.copies), lost, duplicated
}
