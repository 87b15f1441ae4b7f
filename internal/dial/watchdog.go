package dial

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// probePatience, plus some round trips, is what [Stream.Probe] allows.
	probePatience = 750 * time.Millisecond
	// slowestLink, in bytes a second, turns a backlog into the silence that it
	// can explain.
	slowestLink = 8 << 10
)

// watchdog ends a stream whose server has stopped answering. Any inbound byte
// is a sign of life. It runs on timers: an idle stream has no goroutine.
type watchdog struct {
	stream    *Stream
	deadAfter time.Duration
	born      time.Time

	lastHeard atomic.Int64 // time since born
	sign      atomic.Pointer[chan struct{}]
	reading   atomic.Bool // the stream's reader is waiting on the socket
	probing   atomic.Bool

	mu    sync.Mutex
	timer *time.Timer // nil once stopped
}

func (w *watchdog) start(s *Stream, deadAfter time.Duration) {
	w.stream, w.deadAfter, w.born = s, deadAfter, time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(deadAfter/2, w.patrol)
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}

// heard records a sign of life.
func (w *watchdog) heard() {
	w.lastHeard.Store(int64(time.Since(w.born)))
	if sign := w.sign.Load(); sign != nil && w.sign.CompareAndSwap(sign, nil) {
		close(*sign)
	}
}

// nextSign returns a channel that the next sign of life closes.
func (w *watchdog) nextSign() <-chan struct{} {
	for {
		if sign := w.sign.Load(); sign != nil {
			return *sign
		}
		if sign := make(chan struct{}); w.sign.CompareAndSwap(nil, &sign) {
			return sign
		}
	}
}

func (w *watchdog) silence() time.Duration {
	return time.Since(w.born) - time.Duration(w.lastHeard.Load())
}

func (w *watchdog) patrol() {
	half := w.deadAfter / 2
	if w.silence() >= half {
		w.examine(half)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Reset(half - w.silence())
	}
}

// Probe ends the stream unless its server shows, in under a second on a nearby
// network, that it is alive. It does not block.
func (s *Stream) Probe() {
	if w := &s.dog; w.probing.CompareAndSwap(false, true) {
		go func() {
			defer w.probing.Store(false)
			w.examine(probePatience + 4*s.link.rtt)
		}()
	}
}

// examine pings the server, and ends the stream if patience passes in silence.
//
// Silence has innocent causes: the PING is queued behind a backlog, or waits
// for the rest of a frame, or nobody is reading the answer. While one may hold,
// a greeting on a second connection vouches for the server instead.
func (w *watchdog) examine(patience time.Duration) {
	s, start, sign := w.stream, time.Now(), w.nextSign()
	go s.ping()

	for !w.await(sign, patience*2/5) {
		rest := patience * 3 / 5
		deadline := time.Now().Add(rest)
		explained := time.Duration(s.pings.backlog()) * (time.Second / slowestLink)
		innocent := time.Since(start) < explained || s.out.midFrame.Load() || !w.reading.Load()
		if innocent && w.serverGreets(rest) {
			continue
		}
		// The floor gives the reader its turn if this whole process was paused.
		if !w.await(sign, max(time.Until(deadline), rest/20)) {
			s.Abort(fmt.Errorf("%w: no answer for %s", nats.ErrStaleConnection, w.silence().Round(time.Millisecond)))
		}
		return
	}
}

// await reports whether the sign comes, or the stream ends, within d.
func (w *watchdog) await(sign <-chan struct{}, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-sign:
	case <-w.stream.ctx.Done():
	case <-t.C:
		select {
		case <-sign: // on a busy machine, it can come before this goroutine runs
		default:
			return false
		}
	}
	return true
}

func (w *watchdog) serverGreets(within time.Duration) bool {
	ctx, cancel := context.WithTimeout(w.stream.ctx, within)
	defer cancel()
	l := w.stream.link
	second, err := l.open(ctx, l.endpoint)
	if err != nil {
		return false
	}
	_ = second.Close()
	return second.info.ID == l.info.ID // behind a load balancer, another may answer
}
