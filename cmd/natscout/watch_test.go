package main

import (
	"encoding/json"
	"reflect"
	"slices"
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
\S+ changed   nats://127.0.0.1:1 draining zone="eu 1" \(draining: false -> true, zone: "" -> "eu 1"\)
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

func TestWatchSaysWhatHasChanged(t *testing.T) {
	etcd := etcdbed.Start(t)
	etcd.Put("/nats/a", "127.0.0.1:1")
	sources := []string{"etcd://" + etcd.Endpoint() + "/nats", "127.0.0.1:1"}
	asText, asJSON := start(t, append([]string{"watch"}, sources...)...), start(t, append([]string{"watch", "--json"}, sources...)...)
	asText.stderr.await(t, "synced")
	asJSON.stdout.await(t, "synced")

	etcd.Delete("/nats/a") // the same record now comes from the other source
	name := "etcd /nats at " + etcd.Endpoint()
	asText.stdout.await(t, `changed   nats://127.0.0.1:1 (source: "`+name+`" -> static)`+"\n")
	asJSON.stdout.await(t, "changed")
	lines := slices.Collect(strings.Lines(asJSON.terminate().stdout))
	var e watchEvent
	require.NoError(t, json.Unmarshal([]byte(lines[len(lines)-1]), &e))
	assert.Equal(t, name, e.Previous.Source)
	assert.Equal(t, "static", e.Server.Source)
}

func TestEveryFieldShowsInAChange(t *testing.T) {
	was := listedServer{Labels: map[string]string{"a": "1", "b": "2"}}
	for field := range reflect.TypeFor[listedServer]().Fields() {
		if !field.IsExported() {
			continue
		}
		now := was
		other := map[reflect.Kind]any{reflect.String: "x", reflect.Int: 7, reflect.Bool: true, reflect.Map: map[string]string{"a": "1,b=2"}}
		reflect.ValueOf(&now).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(other[field.Type.Kind()]))
		assert.Regexp(t, "^"+field.Tag.Get("json")+`: \S+ -> \S+$`, now.changesSince(was))
	}
}

func TestWarningAboutAWholeListIsNotASkippedRecord(t *testing.T) {
	source := "consul://" + consulbed.Start(t, consulbed.ACLs()).Addr() + "/nats"

	asText, asJSON := start(t, "watch", source), start(t, "watch", "--json", source)
	asText.stderr.await(t, "synced")
	asJSON.stdout.await(t, "synced")
	assert.Regexp(t, `^\S+ warning   consul nats at \S+ the service has no matching instance`, asText.stderr.String())
	assert.Regexp(t, `^\{"time":"[^"]+","event":"warning","source":"consul [^"]+","warning":"the service has no [^"]+"\}\n`, asJSON.stdout.String())

	listed := decodeListing(t, run(t, "list", "--json", source)).Sources[0]
	assert.Empty(t, listed.Skipped)
	require.Len(t, listed.Warnings, 1)
	assert.Contains(t, run(t, "list", source).stderr, "warning: "+listed.Name+": "+listed.Warnings[0]+"\n")
}
