package jsbed

import (
	"cmp"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// startService runs a service on the App's connection, and calls it on the feed's.
func (a *App) startService(tb testing.TB) {
	tb.Helper()
	log := &callLog{name: "service"}
	a.readers = append(a.readers, log)
	subject := "service." + a.name
	service, err := micro.AddService(a.nc, micro.Config{
		Name: a.name, Version: "1.0.0",
		ErrorHandler: func(_ micro.Service, err *micro.NATSError) { log.errors.add(err) },
		Endpoint: &micro.EndpointConfig{
			Subject: subject,
			Handler: micro.HandlerFunc(func(r micro.Request) { log.errors.add(r.Respond(nil)) }),
		},
	})
	require.NoError(tb, err)

	request := func() error {
		_, err := a.feed.nc.Request(subject, nil, cmp.Or(a.timeout, nats.DefaultTimeout))
		return err
	}
	testbed.Eventually(tb, func() bool { return request() == nil }, "the service did not answer")
	a.tasks.Go(func() {
		// The service outlives the last call, or that one could fail.
		repeat(a.tasks.ctx, 2*a.feed.interval, func() { log.call(request) })
		log.errors.add(service.Stop())
	})
}
