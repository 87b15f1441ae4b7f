package jsbed

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// futureLimit is how long an async publish may stay unresolved. By default
// nats.go would wait for ever; this is twice what it allows a synchronous one.
const futureLimit = 10 * time.Second

func (a *App) startWriters() {
	sync, async, flush := &callLog{name: "Publish"}, &callLog{name: "PublishAsync"}, &callLog{name: "Flush"}
	a.writers = []part{sync, async, flush}
	interval := 2 * a.feed.interval
	a.tasks.every(interval, func() { sync.call(a.withRetries(a.publish)) })
	a.tasks.every(interval, func() {
		a.tasks.Go(func() { async.call(a.withRetries(a.publishAsync)) })
	})
	a.tasks.every(interval, func() { flush.call(a.flush) })
}

// withRetries returns a call that publishes one message, as often as the settings allow.
func (a *App) withRetries(publish func(...jetstream.PublishOpt) error) func() error {
	if a.retries == 0 {
		return func() error { return publish() }
	}
	return func() error {
		id := jetstream.WithMsgID(rand.Text())
		err := publish(id)
		for left := a.retries; err != nil && left > 0 && !a.nc.IsClosed(); left-- {
			time.Sleep(pollInterval)
			err = publish(id)
		}
		return err
	}
}

func (a *App) publish(opts ...jetstream.PublishOpt) error {
	_, err := a.js.Publish(context.Background(), writesStream, []byte(a.name), opts...)
	return err
}

func (a *App) publishAsync(opts ...jetstream.PublishOpt) error {
	future, err := a.js.PublishAsync(writesStream, []byte(a.name), opts...)
	if err != nil {
		return err
	}
	select {
	case <-future.Ok():
		return nil
	case err := <-future.Err():
		return err
	case <-time.After(futureLimit):
		return errors.New("the future was never resolved")
	}
}

func (a *App) flush() error {
	if a.timeout == 0 {
		return a.nc.Flush()
	}
	return a.nc.FlushTimeout(a.timeout)
}
