package jsbed

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	tunedTimeout = 500 * time.Millisecond
	// These two are the least that nats.go accepts.
	tunedHeartbeat = 500 * time.Millisecond
	tunedExpiry    = time.Second
)

// settings is how an App uses nats.go. The zero value leaves every default.
type settings struct {
	jsOpts       []jetstream.JetStreamOpt
	consumeOpts  []jetstream.PullConsumeOpt
	messagesOpts []jetstream.PullMessagesOpt
	ackWait      time.Duration
	// fetchWait limits a Fetch.
	fetchWait time.Duration
	// timeout limits a Flush, an object read and a call of the service.
	timeout time.Duration
	// retries is how often a failed publish is sent again, under one Nats-Msg-Id.
	retries int
	// replaceAfter is the silence after which the KV watcher or an ordered consumer
	// is replaced. No option shortens the watcher's heartbeat of 5 s, or the 10 s
	// that an ordered consumer waits when its request to be created again is lost.
	replaceAfter time.Duration
	// inactiveThreshold is how long the server keeps an ordered consumer that has been
	// replaced. With nats.go's 5 min, many faults bring a stream to its 1,000 consumers.
	inactiveThreshold time.Duration
}

var tunedSettings = settings{
	jsOpts:       []jetstream.JetStreamOpt{jetstream.WithDefaultTimeout(tunedTimeout), jetstream.WithPublishAsyncTimeout(tunedTimeout)},
	consumeOpts:  []jetstream.PullConsumeOpt{jetstream.PullHeartbeat(tunedHeartbeat), jetstream.PullExpiry(tunedExpiry)},
	messagesOpts: []jetstream.PullMessagesOpt{jetstream.PullHeartbeat(tunedHeartbeat), jetstream.PullExpiry(tunedExpiry)},
	ackWait:      time.Second,
	fetchWait:    tunedTimeout,
	timeout:      tunedTimeout,
	retries:      20,
	replaceAfter: 1200 * time.Millisecond, // past two heartbeats, so nats.go has the first try

	inactiveThreshold: 5 * time.Second,
}

// callContext returns the context for one call. Stopping the App does not cancel
// it, because that would pass for a failure.
func (s settings) callContext() (context.Context, context.CancelFunc) {
	if s.timeout == 0 {
		return context.WithCancel(context.Background())
	}
	return context.WithTimeout(context.Background(), s.timeout)
}
