package jsbed

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

const fetchBatch = 50

// readFunc starts to pass a consumer's messages to handle, until stop is called.
type readFunc func(c jetstream.Consumer, handle jetstream.MessageHandler, errs *errorLog) (stop func(), err error)

func (a *App) startConsumers(tb testing.TB) {
	tb.Helper()
	a.startOrdered("ordered Consume", a.consume)
	a.startOrdered("ordered Messages", a.iterate)
	a.startDurable(tb, "durable Consume", a.consume)
	a.startDurable(tb, "durable Messages", a.iterate)
	a.startDurable(tb, "durable Fetch", a.fetch)
}

func (a *App) startOrdered(name string, read readFunc) {
	log := a.addReader(name, &a.feed.messages)
	a.keepReading(log, func(ctx context.Context, sequence uint64, receive func([]byte)) error {
		cfg := jetstream.OrderedConsumerConfig{
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: sequence, InactiveThreshold: a.inactiveThreshold,
		}
		c, err := a.js.OrderedConsumer(ctx, feedStream, cfg)
		if err != nil {
			return err
		}
		stop, err := read(c, func(m jetstream.Msg) { receive(m.Data()) }, &log.errors)
		if err != nil {
			return err
		}
		<-ctx.Done()
		a.tasks.Go(stop) // which blocks while nats.go tries to create the consumer again
		return nil
	})
}

func (a *App) startDurable(tb testing.TB, name string, read readFunc) {
	tb.Helper()
	cfg := jetstream.ConsumerConfig{Durable: strings.ReplaceAll(a.name+" "+name, " ", "-"), AckWait: a.ackWait}
	c := create(tb, func(ctx context.Context) (jetstream.Consumer, error) {
		return a.js.CreateConsumer(ctx, feedStream, cfg)
	})
	log := a.addReader(name, &a.feed.messages)
	stop, err := read(c, func(m jetstream.Msg) {
		log.receive(m.Data())
		log.errors.add(m.Ack())
	}, &log.errors)
	require.NoError(tb, err)
	a.tasks.onStop(stop)
}

func (a *App) consume(c jetstream.Consumer, handle jetstream.MessageHandler, errs *errorLog) (stop func(), err error) {
	onError := jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) { errs.add(err) })
	running, err := c.Consume(handle, append(slices.Clone(a.consumeOpts), onError)...)
	if err != nil {
		return nil, err
	}
	return running.Stop, nil
}

func (a *App) iterate(c jetstream.Consumer, handle jetstream.MessageHandler, errs *errorLog) (stop func(), err error) {
	messages, err := c.Messages(a.messagesOpts...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(a.tasks.ctx)
	a.tasks.Go(func() {
		repeat(ctx, pollInterval, func() {
			m, err := messages.Next()
			for ; err == nil; m, err = messages.Next() {
				handle(m)
			}
			if ctx.Err() == nil {
				errs.add(err)
			}
		})
	})
	return func() {
		cancel()
		messages.Stop()
	}, nil
}

func (a *App) fetch(c jetstream.Consumer, handle jetstream.MessageHandler, errs *errorLog) (stop func(), err error) {
	ctx, cancel := context.WithCancel(a.tasks.ctx)
	// The context keeps the default wait of 30 s, and lets the App stop sooner.
	wait := jetstream.FetchContext(ctx)
	if a.fetchWait > 0 {
		wait = jetstream.FetchMaxWait(a.fetchWait)
	}
	a.tasks.Go(func() {
		repeat(ctx, pollInterval, func() {
			batch, err := c.Fetch(fetchBatch, wait)
			if err == nil {
				for m := range batch.Messages() {
					handle(m)
				}
				err = batch.Error()
			}
			if ctx.Err() == nil {
				errs.add(err)
			}
		})
	})
	return cancel, nil
}
