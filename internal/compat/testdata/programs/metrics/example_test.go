package metrics_test

import (
	"context"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/metrics"
	"github.com/natscout/natscout/natsconn"
)

func Example() {
	collector := metrics.New(metrics.Config{ConstLabels: prometheus.Labels{"connection": "orders"}})
	prometheus.MustRegister(collector)
	http.Handle("/metrics", promhttp.Handler())

	nc, err := natsconn.Connect(context.Background(), natsconn.Config{
		Backends: []discovery.Backend{static.New("nats://127.0.0.1:4222")},
		OnEvent:  collector.Observe,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
	untrack := collector.Track(nc.Snapshot)
	defer untrack()
}
