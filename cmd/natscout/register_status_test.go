package main

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
)

func TestRegisterServesItsStateAndLogsJSON(t *testing.T) {
	var opts *server.Options
	srv := testbed.StartServer(t, testbed.Token("hunter2"), func(o *server.Options) { opts, o.LameDuckGracePeriod = o, time.Minute })
	consul := consulbed.Start(t)
	consul.Stop()
	r := start(t, "register", "consul://"+consul.Addr()+"/nats", "--url", srv.URL(), "--token", "hunter2", "--http", "0", "--json")

	r.awaitPage("/readyz", http.StatusServiceUnavailable, "the registry fails: .*"+consul.Addr())
	r.awaitPage("/healthz", http.StatusOK, "ok")
	consul.Restart()
	r.awaitPage("/readyz", http.StatusOK, "ok")
	r.awaitPage("/metrics", http.StatusOK, `natscout_register_state{state="listed"} 1\n.*"unknown"} 0`)
	srv.LameDuck()
	r.awaitPage("/readyz", http.StatusServiceUnavailable, "registered as draining")
	srv.Stop()
	r.awaitPage("/readyz", http.StatusServiceUnavailable, "not registered: .*connection refused")
	r.awaitPage("/metrics", http.StatusOK, `natscout_register_state{state="withdrawn"} 1`)
	opts.TLSConfig = testbed.NewCA(t).ServerConfig()
	srv.Restart()
	r.awaitPage("/readyz", http.StatusServiceUnavailable, "not registered: .*certificate")

	end := r.terminate()
	assert.Equal(t, exitOK, end.code)
	assert.Empty(t, end.stdout)
	assert.NotContains(t, end.stderr, "hunter2")
	var logged []string
	for line := range strings.Lines(end.stderr) {
		var record struct{ Level, Msg, Server string }
		require.NoError(t, json.Unmarshal([]byte(line), &record), line)
		if record.Server == srv.URL() {
			logged = append(logged, record.Level+" "+record.Msg)
		}
	}
	assert.Equal(t, []string{"WARN retrying", "INFO listed", "INFO draining", "WARN withdrawn"}, logged)
}

func TestRegisterRefusesABadHTTPAddress(t *testing.T) {
	taken := testbed.StartSilent(t)
	registry := "consul://" + strings.TrimPrefix(testbed.DeadURL(t), "nats://") + "/nats"
	for addr, code := range map[string]int{"127.0.0.1:port": exitUsage, taken.HostPort(): exitFailure} {
		got := run(t, "register", registry, "--url", taken.URL(), "--http", addr)
		assert.Equal(t, code, got.code)
		assert.Contains(t, got.stderr, "--http")
	}
}
