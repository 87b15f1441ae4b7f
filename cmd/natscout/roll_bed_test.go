package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/cmd/natscout/internal/roll"
	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/procbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/relay"
)

// quickMoves is the MoveWindow of the clients in tests that must be short.
const quickMoves = 100 * time.Millisecond

// rollBed is a cluster of real processes for drain and roll.
type rollBed struct {
	*procbed.Cluster
	t      *testing.T
	system *cluster.Client
}

func newRollBed(t *testing.T, cfg procbed.Config) *rollBed {
	b := &rollBed{Cluster: procbed.Start(t, cfg), t: t}
	var err error
	b.system, err = cluster.Connect(t.Context(), b.config(), defaultTimeout, procbed.SystemLogin())
	require.NoError(t, err)
	t.Cleanup(b.system.Close)
	return b
}

func (b *rollBed) config() failover.Config {
	return failover.Config{Backends: []discovery.Backend{static.New(b.URLs()...)}, MoveWindow: quickMoves}
}

// start starts the command with the logins of both accounts.
func (b *rollBed) start(args ...string) *running {
	return startEnv(b.t, append(b.systemEnv(), accountUsersVariable+"="+procbed.AppUser+":"+procbed.AppPassword), args...)
}

func (b *rollBed) systemEnv() []string {
	return []string{"PATH=/usr/bin:/bin", "NATS_URL=" + b.URL(), "NATS_USER=" + procbed.SystemUser, "NATS_PASSWORD=" + procbed.SystemPassword}
}

// run runs the command to its end, which its own --timeout bounds.
func (b *rollBed) run(args ...string) result {
	r := b.start(args...)
	<-r.Exited()
	return r.wait()
}

// succeed runs the command with --json, and returns its events.
func (b *rollBed) succeed(args ...string) []roll.Event {
	b.t.Helper()
	r := b.run(append(args, "--json", "--timeout", "1m")...)
	require.Equal(b.t, exitOK, r.code, r.stderr)
	return rollEvents(b.t, r.stdout)
}

func rollEvents(t *testing.T, stdout string) (events []roll.Event) {
	for line := range strings.Lines(stdout) {
		var e roll.Event
		require.NoError(t, json.Unmarshal([]byte(line), &e), line)
		events = append(events, e)
	}
	return events
}

func ofKind(events []roll.Event, kind roll.Kind) []roll.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e roll.Event) bool { return e.Kind != kind })
}

// state waits for a reading of the cluster.
func (b *rollBed) state() (state cluster.State) {
	testbed.Eventually(b.t, func() bool {
		var err error
		state, err = b.system.Read(b.t.Context())
		return err == nil
	})
	return state
}

// settle waits until every server is current, and returns that state.
func (b *rollBed) settle() (state cluster.State) {
	testbed.Eventually(b.t, func() bool {
		state = b.state()
		return !slices.ContainsFunc(b.Servers(), func(s *procbed.Server) bool { return !state.Current(s.Name()) })
	})
	return state
}

// scout returns a natscout client of the application's account.
func (b *rollBed) scout(cfg failover.Config) *nats.Conn {
	c, err := natsconn.Connect(b.t.Context(), cfg, procbed.AppLogin())
	require.NoError(b.t, err)
	b.t.Cleanup(c.Close)
	return c.Conn
}

// relay starts a relay, and returns what connects one more plain client to it.
func (b *rollBed) relay(cfg failover.Config) func() *nats.Conn {
	r, err := relay.Listen(b.t.Context(), relay.Config{Upstream: cfg})
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = r.Close() })
	return func() *nats.Conn { return b.plain(r.URL()) }
}

func (b *rollBed) plain(url string, opts ...nats.Option) *nats.Conn {
	nc, err := nats.Connect(url, append(opts, procbed.AppLogin(), nats.Timeout(testbed.Patience), nats.MaxReconnects(-1))...)
	require.NoError(b.t, err)
	b.t.Cleanup(nc.Close)
	return nc
}

// streamOf creates a stream whose one subject is its name. A new cluster may refuse at first.
func streamOf(tb testing.TB, nc *nats.Conn, cfg jetstream.StreamConfig) (js jetstream.JetStream, stream jetstream.Stream) {
	js, err := jetstream.New(nc)
	require.NoError(tb, err)
	testbed.Eventually(tb, func() bool {
		ctx, cancel := context.WithTimeout(tb.Context(), 2*time.Second)
		defer cancel()
		stream, err = js.CreateStream(ctx, cfg)
		return err == nil
	}, "cannot create %s", cfg.Name)
	return js, stream
}

// repeatUntilStopped calls do with 0, 1, 2 and so on. stop returns the number of calls.
func repeatUntilStopped(t *testing.T, every time.Duration, do func(n int)) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	calls, ended := 0, make(chan struct{})
	go func() {
		defer close(ended)
		for ; ctx.Err() == nil; time.Sleep(every) {
			do(calls)
			calls++
		}
	}()
	stop = func() int {
		cancel()
		<-ended
		return calls
	}
	t.Cleanup(func() { stop() })
	return stop
}

// keepStoring publishes to a stream until verify, which reads it back and requires every
// message that was acknowledged.
func keepStoring(t *testing.T, nc *nats.Conn, name string) (verify func()) {
	js, stream := streamOf(t, nc, jetstream.StreamConfig{Name: name, Replicas: 3})
	acked := map[uint64]string{}
	stop := repeatUntilStopped(t, 50*time.Millisecond, func(n int) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if ack, err := js.Publish(ctx, name, fmt.Append(nil, n)); err == nil {
			if earlier, taken := acked[ack.Sequence]; taken {
				t.Errorf("%s: message %d has the sequence of message %s", name, n, earlier)
			}
			acked[ack.Sequence] = fmt.Sprint(n)
		}
	})
	return func() {
		sent := stop()
		t.Logf("%s: %d of %d acknowledged", name, len(acked), sent)
		require.NotEmpty(t, acked)
		for sequence, want := range acked {
			msg, err := stream.GetMsg(t.Context(), sequence)
			require.NoError(t, err, "%s has lost message %s", name, want)
			require.Equal(t, want, string(msg.Data), name)
		}
	}
}

// keepTalking sends numbered messages and requests from one client to another until verify,
// which requires that each has come once and in order, and that none has failed.
func keepTalking(t *testing.T, from, to *nats.Conn) (verify func()) {
	subject, question := nats.NewInbox(), nats.NewInbox()
	sub, err := to.SubscribeSync(subject)
	require.NoError(t, err)
	_, err = to.Subscribe(question, func(m *nats.Msg) { _ = m.Respond(nil) })
	require.NoError(t, err)
	ask := func() error {
		_, err := from.Request(question, nil, testbed.Patience)
		return err
	}
	testbed.Eventually(t, func() bool { return ask() == nil })

	var failures []error
	stop := repeatUntilStopped(t, 10*time.Millisecond, func(n int) {
		if err := errors.Join(from.Publish(subject, fmt.Append(nil, n)), ask()); err != nil {
			failures = append(failures, err)
		}
	})
	return func() {
		sent := stop()
		t.Logf("%d messages and as many requests", sent)
		require.Empty(t, failures)
		for n := range sent {
			msg, err := sub.NextMsg(testbed.Patience)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(n), string(msg.Data))
		}
	}
}
