package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

func TestWatchReportsEachChange(t *testing.T) {
	etcd := etcdbed.Start(t)
	etcd.Put("/nats/a", "127.0.0.1:1")
	source := "etcd://" + etcd.Endpoint() + "/nats"
	asText, asJSON := start(t, "watch", source), start(t, "watch", "--json", source)
	await := func(in *transcript, event string) {
		in.await(t, event)
		asJSON.stdout.await(t, `"event":"`+event+`"`)
	}

	await(&asText.stderr, "synced")
	etcd.Put("/nats/a", `{"url":"127.0.0.1:1","zone":"eu 1","draining":true}`)
	await(&asText.stdout, "changed")
	etcd.Put("/nats/\x1b[2J", "nats://me:hunter2@127.0.0.1:2")
	await(&asText.stderr, "skipped")
	etcd.Delete("/nats/a")
	await(&asText.stdout, "removed")

	got := asText.terminate()
	assert.Equal(t, exitOK, got.code)
	assert.Regexp(t, `^\S+ added     nats://127.0.0.1:1
\S+ changed   nats://127.0.0.1:1 draining zone="eu 1"
\S+ removed   nats://127.0.0.1:1 draining zone="eu 1"
$`, got.stdout)
	assertTerminalSafe(t, got.stderr)
	assert.NotContains(t, got.stderr, "hunter2")

	got = asJSON.terminate()
	assert.Equal(t, exitOK, got.code)
	assert.Empty(t, got.stderr)
	var kinds []string
	for line := range strings.Lines(got.stdout) {
		var e watchEvent
		require.NoError(t, json.Unmarshal([]byte(line), &e))
		assert.False(t, e.Time.IsZero())
		kinds = append(kinds, e.Event)
	}
	assert.Equal(t, []string{"added", "synced", "changed", "skipped", "removed"}, kinds)
	assert.Contains(t, got.stdout, `"event":"added","server":{"url":"nats://127.0.0.1:1",`)
}

func TestWatchOutlivesItsRegistry(t *testing.T) {
	consul := consulbed.Start(t)
	consul.Set("nats", []discovery.Server{{URL: "nats://127.0.0.1:1"}})
	watch := start(t, "watch", "consul://"+consul.Addr()+"/nats")
	watch.stderr.await(t, "synced")

	consul.Stop()
	watch.stderr.await(t, "stale")
	assert.NotContains(t, watch.stdout.String(), "removed")

	consul.Restart()
	consul.Set("nats", []discovery.Server{{URL: "nats://127.0.0.1:2"}})
	watch.stderr.await(t, "recovered")
	watch.stdout.await(t, "added     nats://127.0.0.1:2")
}
