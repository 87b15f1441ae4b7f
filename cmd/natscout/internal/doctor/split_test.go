package doctor

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natscouttest"
)

func TestASplitIsFoundFromOneSeed(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{Options: testbed.UserPassword("app", "s3cret")}).Servers()
	cfg := from(static.New(nodes[0].URL()))
	cfg.Defaults.Login = &discovery.Login{User: "app", Password: "s3cret"}
	assert.Equal(t, Findings{}, examine(t, cfg).Findings)

	nodes[0].CutOff()
	r := examine(t, cfg)
	assert.Equal(t, Degraded, r.Verdict)
	require.Equal(t, []Code{SplitCluster}, codes(r.Findings))
	assert.Contains(t, r.Findings[0].Cause, "is split: n1 at "+nodes[0].URL()+" cannot reach ")
	assert.ElementsMatch(t, []string{nodes[1].URL(), nodes[2].URL()}, r.Servers[0].CannotReach)
	assert.Equal(t, []string{nodes[0].URL()}, r.Servers[1].CannotReach)

	cfg.Health = []health.Check{health.Majority()}
	r = examine(t, cfg)
	assert.Equal(t, []Code{HealthFailed}, codes(r.Servers[0].Findings))
	assert.Equal(t, []Check{{Name: "majority", Result: CheckPassed}}, r.Servers[1].Health)
}

func TestTooLittleTimeIsNoSplitAndNoFailedCheck(t *testing.T) {
	t.Parallel()
	nodes := natscouttest.NewCluster(t, natscouttest.Config{}).Servers()
	nodes[0].CutOff()
	cfg := from(static.New(nodes[0].URL()))
	cfg.Timeout, cfg.Health = clientTimeout, []health.Check{health.Majority()}
	r, err := Examine(t.Context(), Options{Config: cfg, Timeout: replyTimeout - time.Millisecond})
	require.NoError(t, err)
	assert.Equal(t, []Code{SplitUnchecked}, codes(r.Findings))
	assert.Equal(t, []Code{HealthUnknown}, codes(r.Servers[0].Findings))
}

func TestServersThatCannotBeAskedAreNotCalledSplit(t *testing.T) {
	t.Parallel()
	deny := &server.SubjectPermission{Deny: []string{">"}}
	user := func(p *server.Permissions) testbed.Option {
		return func(o *server.Options) { o.Users = []*server.User{{Username: "app", Password: "p", Permissions: p}} }
	}
	for name, opts := range map[string][]testbed.Option{
		"may not publish":   {user(&server.Permissions{Publish: deny})},
		"may not subscribe": {user(&server.Permissions{Subscribe: deny})},
		"no system account": {user(nil), func(o *server.Options) { o.NoSystemAccount = true }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testbed.StartCluster(t, 1, user(nil))
			c.Add(opts...)
			cfg := from(static.New(c.URLs()...))
			cfg.Defaults.Login = &discovery.Login{User: "app", Password: "p"}
			r := examine(t, cfg)
			assert.Equal(t, Healthy, r.Verdict)
			require.Equal(t, []Code{SplitUnchecked}, codes(r.Findings))
			assert.Contains(t, r.Findings[0].Cause, "reach: "+c.URLs()[1]+".")
			assert.Empty(t, r.Servers[0].CannotReach)

			cfg.Health = []health.Check{health.Majority()}
			assert.Equal(t, []Code{HealthUnknown}, codes(examine(t, cfg).Servers[1].Findings))
		})
	}
}

func TestJetStreamCheck(t *testing.T) {
	t.Parallel()
	cfg := from(static.New(testbed.StartServer(t, testbed.JetStream(t)).URL(), testbed.StartServer(t).URL()))
	cfg.Health = []health.Check{health.JetStream()}
	r := examine(t, cfg)
	assert.Equal(t, []Check{{Name: "jetstream", Result: CheckPassed}}, r.Servers[0].Health)
	require.Equal(t, []Code{HealthFailed}, codes(r.Servers[1].Findings))
	assert.Contains(t, r.Servers[1].Findings[0].Fix, "/jsz")
}
