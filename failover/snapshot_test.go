package failover_test

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/selector"
)

func TestSnapshotJSON(t *testing.T) {
	server, at := discovery.Server{URL: "nats://u:secret@a:1"}, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	got, err := json.Marshal(failover.Snapshot{
		Connected: true, Current: server, Transport: failover.Transport{TLS: true},
		Candidates: []selector.Candidate{{Server: server}},
		Backends: []failover.BackendState{
			{Name: "silent"},
			{Name: "etcd", Size: 1, Updated: at, Stale: true, StaleSince: at, Err: errors.New("down"), Warnings: []error{errors.New("bad")}},
		},
	})
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"connected": true,
		"current": {"url": "nats://xxxxx@a:1"},
		"transport": {"tls": true, "websocket": false, "compression": false, "no_masking": false, "proxy": false},
		"candidates": [{"server": {"url": "nats://xxxxx@a:1"}}],
		"backends": [
			{"name": "silent", "size": 0, "stale": false},
			{"name": "etcd", "size": 1, "updated": "2026-01-02T03:04:05Z", "stale": true,
			 "stale_since": "2026-01-02T03:04:05Z", "error": "down", "warnings": ["bad"]}
		]
	}`, string(got))
}
