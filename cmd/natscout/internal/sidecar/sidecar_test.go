package sidecar

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/testbed"
)

func TestCheckerKeepsAServerThatRevokesItsLogin(t *testing.T) {
	var opts *server.Options
	srv := testbed.StartServer(t, testbed.Token("old"), func(o *server.Options) { opts = o })
	var warnings []string
	s := &Checker{
		Target: dial.Target{
			Server:   discovery.Server{URL: srv.URL()},
			Settings: discovery.Settings{Login: &discovery.Login{Token: "old"}},
		},
		Timeout:   testbed.Patience,
		OnWarning: func(warning string) { warnings = append(warnings, warning) },
		OnRefused: func(err error) { t.Error(err) },
	}
	defer s.Close()
	require.NoError(t, s.Check(t.Context()))

	opts.Authorization = "new"
	srv.Restart()
	testbed.Eventually(t, func() bool {
		require.NoError(t, s.Check(t.Context()))
		return len(warnings) > 0
	})
	assert.Contains(t, warnings[0], "stays listed")
}

func TestCheckerAnswersPings(t *testing.T) {
	srv := testbed.StartServer(t, func(o *server.Options) { o.PingInterval = 50 * time.Millisecond })
	proxy := testbed.StartProxy(t, srv.URL())
	proxy.Record()
	s := &Checker{Target: dial.Target{Server: discovery.Server{URL: proxy.URL()}}, Timeout: testbed.Patience}
	defer s.Close()
	require.NoError(t, s.Check(t.Context()))
	testbed.Eventually(t, func() bool { return strings.Contains(string(proxy.Sent()), "PONG") })
}
