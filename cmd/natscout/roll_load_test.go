package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/cmd/natscout/internal/roll"
	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/internal/testbed/procbed"
)

var allRolls = flag.Bool("all-rolls", false, "roll every size and version on default settings, and limit the stalls; this needs an idle machine")

func TestRollUnderLoad(t *testing.T) {
	clusters := []procbed.Config{{Version: procbed.Current, Size: 5}, {Version: procbed.Oldest, Size: 3}}
	if *allRolls {
		clusters = append(clusters, procbed.Config{Version: procbed.Current, Size: 3}, procbed.Config{Version: procbed.Oldest, Size: 5})
	}
	for _, cfg := range clusters {
		t.Run(fmt.Sprintf("%d of %s", cfg.Size, cfg.Version), func(t *testing.T) {
			if !*allRolls {
				t.Parallel()
			}
			rollUnderLoad(t, cfg)
		})
	}
}

func rollUnderLoad(t *testing.T, servers procbed.Config) {
	b := newRollBed(t, servers)
	cfg, interval := b.config(), 5*jsbed.DefaultInterval
	if *allRolls {
		cfg.MoveWindow, interval = 0, jsbed.DefaultInterval
	}
	relayed := b.relay(cfg)
	feed := jsbed.StartFeed(t, b.scout(cfg), interval)
	apps := map[string]*jsbed.App{
		"direct":  feed.StartApp(t, b.scout(cfg), jsbed.AppConfig{Name: "direct"}),
		"relayed": feed.StartApp(t, relayed(), jsbed.AppConfig{Name: "relayed"}),
	}
	checks := []func(){
		keepTalking(t, b.scout(cfg), relayed()),
		keepTalking(t, relayed(), b.scout(cfg)),
		keepStoring(t, b.scout(cfg), "of-natscout"),
		keepStoring(t, b.plain(b.URL(), nats.ReconnectWait(100*time.Millisecond)), "of-nats-go"),
	}
	const busy, idle = 8, 22
	for range idle / 2 {
		b.scout(cfg)
		relayed()
	}
	b.settle()

	var metaLeaders []string
	events := b.succeed("roll", "--restart", b.RestartCommand(func(s *procbed.Server) {
		state := b.state()
		now, _ := state.Server(s.Name())
		assert.LessOrEqual(t, now.Movable, 1, "only the test's own look at the cluster may be on %s", s.Name())
		for _, other := range b.Servers() {
			assert.True(t, other.Running(), "%s is down as %s goes", other.Name(), s.Name())
		}
		meta, _ := state.Meta()
		metaLeaders = append(metaLeaders, meta.Leader)
		assert.NotEqual(t, s.Name(), meta.Leader)
		s.Restart()
	}))

	var names []string
	for _, s := range b.Servers() {
		names = append(names, s.Name())
	}
	order := b.Restarted()
	assert.ElementsMatch(t, names, order)
	assert.Equal(t, metaLeaders[len(order)-2], order[len(order)-1], "the meta leader goes last")
	for _, e := range slices.DeleteFunc(slices.Clone(events), func(e roll.Event) bool { return e.Kind == roll.Waiting }) {
		t.Log(e.Time.Format(time.TimeOnly), e.Kind, e.Server, e.Message)
	}
	assert.Empty(t, ofKind(events, roll.Warning))

	total, fullest := 0, 0
	for _, s := range b.state().Servers {
		total, fullest = total+s.Movable, max(fullest, s.Movable)
	}
	assert.Equal(t, busy+idle, total)
	assert.LessOrEqual(t, float64(fullest), 1.1*float64(total)/float64(servers.Size)+1)

	for _, check := range checks {
		check()
	}
	for name, app := range apps {
		// A delivery that a leader drops as it steps down comes again after AckWait.
		report := app.Finish(time.Minute)
		t.Logf("%s:\n%s", name, report)
		for _, r := range report.Readers {
			assert.Zero(t, r.Missed, "%s: %s", name, r)
		}
		for _, r := range slices.Concat(report.Readers, report.Writers) {
			// A leader that steps down drops the publishes that it has not answered, whoever has sent
			// them. TestPublishesInFlightAsALeaderGoes counts those, and the log above shows these.
			if *allRolls && !strings.HasPrefix(r.Name, "Publish") {
				assert.LessOrEqual(t, r.Stall, 2*time.Second, "%s: %s", name, r)
				assert.Zero(t, r.Failed, "%s: %s", name, r)
			}
		}
	}
}

// TestPublishesInFlightAsALeaderGoes restarts each server under a natscout client that publishes
// to ten streams. It counts the first tries that fail, and requires that a second, under the
// same message ID, stores each message once. With -all-rolls it compares three ways to restart.
func TestPublishesInFlightAsALeaderGoes(t *testing.T) {
	const streams = 10
	ways := map[string]func(*rollBed){
		"drain and hand over": func(b *rollBed) {
			b.succeed("roll", "--no-even", "--restart", b.RestartCommand((*procbed.Server).Restart))
		},
	}
	versions, rolls, every := []procbed.Version{procbed.Current}, 1, 20*time.Millisecond
	if *allRolls {
		versions, rolls, every = procbed.Versions, 4, time.Millisecond
		ways["lame duck mode alone"] = func(b *rollBed) {
			for _, s := range b.Servers() {
				s.Restart()
				b.settle()
			}
		}
	}
	for _, version := range versions {
		for name, restartAll := range ways {
			t.Run(name+" on "+string(version), func(t *testing.T) {
				b := newRollBed(t, procbed.Config{Version: version})
				nc := b.scout(b.config())
				var js jetstream.JetStream
				var all [streams]jetstream.Stream
				for i := range all {
					js, all[i] = streamOf(t, nc, jetstream.StreamConfig{Name: fmt.Sprint("s", i), Replicas: 3})
				}
				b.settle()

				var unanswered, refused atomic.Int64
				var publishing sync.WaitGroup
				stop := repeatUntilStopped(t, every, func(n int) {
					publishing.Go(func() {
						try := func() error {
							ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
							defer cancel()
							_, err := js.Publish(ctx, fmt.Sprint("s", n%streams), nil, jetstream.WithMsgID(fmt.Sprint(n)))
							return err
						}
						err := try()
						if errors.Is(err, context.DeadlineExceeded) {
							unanswered.Add(1)
						} else if err != nil {
							refused.Add(1)
						}
						for tries := 0; err != nil && tries < 10; tries++ {
							time.Sleep(time.Second)
							err = try()
						}
						assert.NoError(t, err)
					})
				})
				for range rolls {
					restartAll(b)
				}
				sent := stop()
				publishing.Wait()
				t.Logf("%d restarts, %d publishes: %d unanswered, %d refused", 3*rolls, sent, unanswered.Load(), refused.Load())

				stored := 0
				for _, stream := range all {
					info, err := stream.Info(t.Context())
					require.NoError(t, err)
					stored += int(info.State.Msgs)
				}
				assert.Equal(t, sent, stored)
			})
		}
	}
}
