package bench

import (
	"errors"
	"flag"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natscouttest"
)

var pictureFlag = flag.String("picture", "", "draw a rolling restart, and write the SVG to this `file`")

const (
	// pictureGrace outlasts the default MoveWindow, so that natscout can run on a zero Config.
	pictureGrace = 3 * time.Second
	// sampleEvery is how finely losses and failures are placed in time.
	sampleEvery = 5 * time.Millisecond
)

// TestPicture records one rolling restart with each client, and draws the two.
// Without -picture it makes one short restart, as a check that this works.
func TestPicture(t *testing.T) {
	restarts, grace, pause := 1, gracePeriod, settleTime
	if *pictureFlag != "" {
		restarts, grace, pause = 3, pictureGrace, 1500*time.Millisecond
	}
	var without, with timeline
	t.Run(stock.name, func(t *testing.T) { without = recordRestart(t, stock, restarts, grace, pause) })
	t.Run(natscout.name, func(t *testing.T) { with = recordRestart(t, natscout, restarts, grace, pause) })
	require.False(t, t.Failed(), "a run failed, so nothing is drawn")
	require.GreaterOrEqual(t, len(without.disconnects), restarts, "nats.go cannot stay on a server that stops")

	without.title, with.title = "nats.go on its defaults", "natscout on its defaults"
	svg := drawTimelines(grace, without, with)
	requireWellFormed(t, svg)
	if *pictureFlag != "" {
		require.NoError(t, os.WriteFile(*pictureFlag, svg, 0o600))
	}
}

// timeline is what happened to one client. Times count from the start of the
// traffic, and a list has one for each message, request or event.
type timeline struct {
	title    string
	length   time.Duration
	restarts []span

	messages, requests, duplicates int

	lost        []time.Duration // when the message was sent
	failed      []time.Duration // when the request returned its error
	disconnects []time.Duration
	moves       []time.Duration
}

// span lasts from the start of lame duck mode until the next node is listed.
type span struct{ from, to time.Duration }

// recordRestart runs the scenario of rollingRestart, and notes when things happen.
func recordRestart(t *testing.T, c contender, restarts int, grace, pause time.Duration) timeline {
	d := deploy(t, natscouttest.Config{Options: testbed.LameDuckGrace(grace)})
	var r recorder
	// Hang-ups are expected here, and nats.go would print each.
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	nc := c.connect(t, d.registry.target(t, c, d.urls()), quiet, nats.DisconnectErrHandler(r.disconnected))
	x := startExchange(t, nc.Conn, connectPlain(t, d.bystander))
	stopSampling := r.startSampling(t, x)

	var spans []span
	for range restarts {
		time.Sleep(pause)
		node, from := nodeOf(t, d.Cluster, nc.Conn), r.now()
		d.restart(t, node)
		spans = append(spans, span{from, r.now()})
	}
	nodeOf(t, d.Cluster, nc.Conn)
	time.Sleep(pause)
	x.finish()
	stopSampling()

	line := r.timeline(x)
	line.restarts = spans
	require.Len(t, line.lost, x.up.lost()+x.down.lost())
	require.Len(t, line.failed, int(x.failed.Load()))
	return line
}

// recorder notes the times of a client's events, and how far its exchange has got.
type recorder struct {
	mu                 sync.Mutex
	start              time.Time
	samples            []progress
	disconnects, moves []time.Duration
}

// progress counts the messages sent and the requests failed up to one moment.
type progress struct {
	at               time.Duration
	up, down, failed int
}

func (r *recorder) now() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.start)
}

func (r *recorder) disconnected(_ *nats.Conn, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if errors.Is(err, failover.ErrMoved) {
		r.moves = append(r.moves, time.Since(r.start))
	} else {
		r.disconnects = append(r.disconnects, time.Since(r.start))
	}
}

// startSampling starts the clock, and samples x until stop, which takes a last sample.
func (r *recorder) startSampling(t *testing.T, x *exchange) (stop func()) {
	r.mu.Lock()
	r.start = time.Now()
	r.mu.Unlock()

	var wg sync.WaitGroup
	done := make(chan struct{})
	wg.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(sampleEvery):
				r.sample(x)
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		wg.Wait()
		r.sample(x)
	})
	t.Cleanup(stop)
	return stop
}

func (r *recorder) sample(x *exchange) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.samples = append(r.samples, progress{time.Since(r.start), x.up.sent(), x.down.sent(), int(x.failed.Load())})
}

// timeline gives each loss and failure of a finished exchange the time of the
// first sample that counted it.
func (r *recorder) timeline(x *exchange) timeline {
	r.mu.Lock()
	defer r.mu.Unlock()
	line := timeline{
		messages: x.up.sent() + x.down.sent(), requests: x.requests.sent(),
		duplicates:  x.up.duplicates() + x.down.duplicates() + x.requests.duplicates(),
		disconnects: slices.Clone(r.disconnects), moves: slices.Clone(r.moves),
	}
	var last progress
	for _, p := range r.samples {
		lost := x.up.lostBetween(last.up, p.up) + x.down.lostBetween(last.down, p.down)
		line.lost = append(line.lost, slices.Repeat([]time.Duration{p.at}, lost)...)
		line.failed = append(line.failed, slices.Repeat([]time.Duration{p.at}, p.failed-last.failed)...)
		last = p
	}
	line.length = last.at
	return line
}

func (s *series) sent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.arrived)
}

// lostBetween counts the lost messages whose numbers are at least from and below to.
func (s *series) lostBetween(from, to int) (lost int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, arrived := range s.arrived[from:to] {
		if !arrived {
			lost++
		}
	}
	return lost
}
