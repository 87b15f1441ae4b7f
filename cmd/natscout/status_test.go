package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/procbed"
)

func withSystemUser(t *testing.T) testbed.Option {
	return func(o *server.Options) {
		require.NoError(t, o.ProcessConfigString(`accounts { $SYS { users: [{user: admin, password: hunter2}] } }`))
	}
}

func statusArgs(args ...string) []string {
	return append([]string{"status", "--user", "admin", "--password", "hunter2"}, args...)
}

func TestStatusExitCodes(t *testing.T) {
	urls := testbed.StartCluster(t, 2, withSystemUser(t)).URLs()
	dead := testbed.DeadURL(t)
	for name, tc := range map[string]struct {
		args           []string
		code           int
		stdout, stderr string
	}{
		"all may go":        {statusArgs(urls[0]), exitOK, "Any one server may be restarted now.", ""},
		"a login in a URL":  {[]string{"status", "--json", strings.Replace(urls[0], "//", "//admin:hunter2@", 1)}, exitOK, `"safe": true`, ""},
		"one is away":       {statusArgs(urls[0], dead), exitFailure, dead + " does not answer: ", ""},
		"this one may go":   {statusArgs("--for", "n2", urls[0], dead), exitOK, "n2", ""},
		"a source fails":    {statusArgs(urls[0], "file:///no/such/list"), exitOK, "warning: ", ""},
		"no such server":    {statusArgs("--for", "n9", urls[0]), exitFailure, "n2", `no server is called "n9"`},
		"a URL for a name":  {statusArgs("--for", "nats://me:secret@n9", urls[0]), exitFailure, "n2", `no server is called "nats://xxxxx@n9"`},
		"an empty name":     {statusArgs("--for", "", urls[0]), exitUsage, "", "--for needs a server's name"},
		"no system account": {[]string{"status", urls[0]}, exitUsage, "", "$SYS { users:"},
		"none is there":     {statusArgs(dead), exitUnreachable, "", "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			got := run(t, tc.args...)
			assert.Equal(t, tc.code, got.code)
			assert.Contains(t, got.stdout, tc.stdout)
			assert.Contains(t, got.stderr, tc.stderr)
			assert.NotContains(t, got.stdout+got.stderr, "hunter2")
		})
	}
}

func TestStatusWatchOutlivesItsServer(t *testing.T) {
	nodes := testbed.StartCluster(t, 2, withSystemUser(t)).Servers()
	watch := start(t, statusArgs("--watch", "--json", nodes[0].URL())...)
	watch.stdout.await(t, `"name":"n2","state":"up"`)
	nodes[0].Stop()
	watch.stdout.await(t, `"name":"n1","state":"away"`)
	got := watch.terminate()
	assert.Equal(t, exitOK, got.code)
	for line := range strings.Lines(got.stdout) {
		assert.NoError(t, json.Unmarshal([]byte(line), new(statusReport)))
	}
}

func TestStatusScreen(t *testing.T) {
	now := time.Now()
	replicas := []cluster.Replica{{Server: "n1", Current: true}, {Server: "n2", Current: true}, {Server: "n3", Lag: 9}}
	stream := func(name string) cluster.GroupID {
		return cluster.GroupID{Kind: cluster.KindStream, Account: "APP", Stream: name}
	}
	state := cluster.State{
		Servers: []cluster.Server{
			{Name: "n1", Version: "2.15.3", Zone: "a\x1b[2J", Start: now.Add(-73 * time.Hour), Clients: 39, Movable: 30, LeafNodes: 2},
			{Name: "n2", Version: "2.15.3", Zone: "b", Start: now.Add(-5 * time.Hour), Draining: true},
			{Name: "n3", Version: "2.10.29", Start: now.Add(time.Minute)},
			{URL: "nats://n4:4222", Problem: "connection refused"},
		},
		Groups: []cluster.Group{
			{GroupID: cluster.GroupID{Kind: cluster.KindMeta}, Leader: "n1", Replicas: replicas, Size: 3},
			{GroupID: stream("two\nlines"), Leader: "n2", Replicas: replicas[1:2], Size: 1},
		},
	}
	var out strings.Builder
	require.NoError(t, writeStatus(&out, style{}, newStatusReport(state, now)))
	assert.Equal(t, `SERVER          STATE     VERSION  ZONE      UPTIME  CLIENTS  MOVABLE  LEAFS  LEADS  BEHIND  RESTART
n1              up        2.15.3   a\x1b[2J  3d      39       30       2      1      0       not safe
n2              draining  2.15.3   b         5h      0        0        0      1      0       not safe
n3              up        2.10.29  -         0s      0        0        0      0      1       not safe
nats://n4:4222  away      -        -         -       -        -        -      -      -       -

JetStream: streams 1, consumers 0, meta leader n1
Stopping n1 would lose the quorum of the meta group
Stopping n2 would lose the quorum of the meta group
Stopping n2 would take offline the only replica of stream APP/two\nlines
n3 is behind in the meta group
Stopping n3 would lose the quorum of the meta group
nats://n4:4222 does not answer: connection refused
`, out.String())
}

// BenchmarkStatus runs the whole command, login included, on three server processes. They have
// 10,000 connections, and 1,000 streams of three replicas with a durable consumer each.
func BenchmarkStatus(b *testing.B) {
	const connections, streams = 10_000, 1000
	bed := procbed.Start(b, procbed.Config{})
	nc := bed.Connect(procbed.AppLogin())
	for i := range streams {
		_, stream := streamOf(b, nc, jetstream.StreamConfig{Name: fmt.Sprint("S", i), Replicas: 3, Storage: jetstream.MemoryStorage})
		ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
		_, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C"})
		cancel()
		require.NoError(b, err)
	}
	nc.Close()
	for range connections {
		bed.Connect(procbed.AppLogin(), nats.Timeout(time.Minute))
	}

	args := []string{"status", "--json", "--user", procbed.SystemUser, "--password", procbed.SystemPassword, bed.URL()}
	for b.Loop() {
		var stdout, stderr strings.Builder
		(&app{stdout: &stdout, stderr: &stderr, getenv: func(string) string { return "" }}).run(b.Context(), args)
		var report statusReport
		require.NoError(b, json.Unmarshal([]byte(stdout.String()), &report), stderr.String())
		clients := 0
		for _, s := range report.Servers {
			clients += s.Clients
		}
		require.Equal(b, [3]int{connections, streams, streams}, [3]int{clients, report.Streams, report.Consumers})
	}
}
