package engine

import (
	"context"
	"sync"
	"time"

	"github.com/natscout/natscout/failover"
)

const (
	maxQueuedEvents = 1024
	flushWait       = 100 * time.Millisecond
)

// events delivers to the handler and to the logger. Each has a queue of its
// own, so that neither can hold up the other, or the engine.
type events struct{ queues []*queue }

func newEvents(cfg failover.Config) *events {
	var ev events
	if handle := cfg.OnEvent; handle != nil {
		ev.queues = append(ev.queues, &queue{deliver: func(e failover.Event, _ time.Time) { handle(e) }})
	}
	if logger := cfg.Logger; logger != nil {
		ev.queues = append(ev.queues, &queue{deliver: func(e failover.Event, at time.Time) {
			if r := failover.LogRecord(e, at); logger.Enabled(context.Background(), r.Level) {
				_ = logger.Handler().Handle(context.Background(), r) // as slog.Logger does
			}
		}})
	}
	return &ev
}

func (ev *events) wanted() bool { return len(ev.queues) > 0 }

func (ev *events) emit(e failover.Event) {
	for _, q := range ev.queues {
		q.put(e)
	}
}

// flush waits briefly for the queues to empty, so that a program which exits
// on an error has logged what led to it.
func (ev *events) flush() {
	ctx, cancel := context.WithTimeout(context.Background(), flushWait)
	defer cancel()
	for _, q := range ev.queues {
		q.mu.Lock()
		idle := q.idle
		q.mu.Unlock()
		if idle != nil {
			select {
			case <-idle:
			case <-ctx.Done():
			}
		}
	}
}

// queue has a goroutine only while it has events.
type queue struct {
	deliver func(failover.Event, time.Time)

	mu      sync.Mutex
	waiting []timedEvent
	idle    chan struct{} // closed when the goroutine ends; nil if there is none
}

type timedEvent struct {
	event failover.Event
	at    time.Time
}

func (q *queue) put(e failover.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if n := len(q.waiting); n >= maxQueuedEvents {
		if dropped, ok := q.waiting[n-1].event.(failover.Dropped); ok {
			q.waiting[n-1].event = failover.Dropped{Count: dropped.Count + 1}
			return
		}
		e = failover.Dropped{Count: 1}
	}
	q.waiting = append(q.waiting, timedEvent{e, time.Now()})
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.drain()
	}
}

func (q *queue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) > 0 {
		next := q.waiting[0]
		q.waiting = q.waiting[1:]
		q.mu.Unlock()
		q.deliver(next.event, next.at)
		q.mu.Lock()
	}
	close(q.idle)
	q.waiting, q.idle = nil, nil
}
