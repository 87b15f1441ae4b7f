package demo

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	subject      = "echo"
	requestEvery = 2 * time.Millisecond
	// A request that is in flight when its server dies is lost, as it is with
	// any NATS client, and costs this long.
	requestTimeout = 100 * time.Millisecond
	// repliesPerStep is how many replies show that requests are flowing.
	repliesPerStep = 250
)

// traffic is the workload: an echo service and its caller, on a plain
// *nats.Conn. It subscribes once, and knows nothing of failover.
type traffic struct {
	done chan struct{}
	wg   sync.WaitGroup

	mu        sync.Mutex
	sum       totals
	lastReply time.Time
}

type totals struct {
	sent, answered int
	longestGap     time.Duration // without a reply
}

func startTraffic(nc *nats.Conn) (*traffic, error) {
	_, err := nc.Subscribe(subject, func(m *nats.Msg) {
		_ = m.Respond(m.Data) // the caller counts what goes missing
	})
	if err != nil {
		return nil, err
	}
	t := &traffic{done: make(chan struct{}), lastReply: time.Now()}
	t.wg.Go(func() {
		tick := time.NewTicker(requestEvery)
		defer tick.Stop()
		for {
			select {
			case <-t.done:
				return
			case <-tick.C:
				_, err := nc.Request(subject, []byte("hello"), requestTimeout)
				t.count(err == nil)
			}
		}
	})
	return t, nil
}

func (t *traffic) count(answered bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sum.sent++
	t.sum.longestGap = max(t.sum.longestGap, time.Since(t.lastReply))
	if answered {
		t.sum.answered++
		t.lastReply = time.Now()
	}
}

func (t *traffic) totals() totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sum
}

// awaitReplies waits for repliesPerStep more replies.
func (t *traffic) awaitReplies(ctx context.Context) error {
	want := t.totals().answered + repliesPerStep
	return await(ctx, "requests to be answered", func() bool { return t.totals().answered >= want })
}

func (t *traffic) stop() totals {
	close(t.done)
	t.wg.Wait()
	return t.totals()
}
