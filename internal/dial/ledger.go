package dial

import (
	"sync"
	"sync/atomic"
	"time"
)

// The stream's own PINGs are spaced by bytes: closely on a slow link, where
// they are the only sign of life, and widely on a fast one, where they would
// cost throughput.
const (
	minSpacing = 16 << 10
	maxSpacing = 1 << 20
	pingPace   = 10 * time.Millisecond // PONGs that come faster widen the spacing
)

// ledger pairs PINGs with PONGs, which a server sends in order, and so knows
// how much of the outbound stream the server has read.
type ledger struct {
	sent atomic.Int64 // bytes handed to the socket, or on their way into it

	mu        sync.Mutex
	open      []openPing
	confirmed int64 // bytes that the server has read
	spacing   int
	lastPong  time.Time // to a PING of our own
}

type openPing struct {
	end int64 // its offset in the stream
	own bool
}

func (l *ledger) init() { l.spacing = minSpacing }

// asked records a PING that ends so many bytes after what has been sent, and
// returns how many may follow it before the next.
func (l *ledger) asked(after int, own bool) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = append(l.open, openPing{l.sent.Load() + int64(after), own})
	return l.spacing
}

// answered records a PONG, and reports whether the PING was the stream's own.
func (l *ledger) answered() (own bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.open) == 0 {
		return false
	}
	ping := l.open[0]
	if len(l.open) == 1 {
		l.open = l.open[:0] // keeps the array
	} else {
		l.open = l.open[1:]
	}

	if ping.own {
		now := time.Now()
		if gap := now.Sub(l.lastPong); gap < pingPace {
			l.spacing = min(2*l.spacing, maxSpacing)
		} else if gap > 4*pingPace {
			l.spacing = max(l.spacing/2, minSpacing)
		}
		l.lastPong = now
	}
	l.confirmed = ping.end
	return ping.own
}

// backlog returns how many bytes the server must read before it has a PING to
// answer.
func (l *ledger) backlog() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.open) > 0 {
		return l.open[0].end - l.confirmed
	}
	return l.sent.Load() - l.confirmed
}

// aheadOfData reports whether one of the stream's own PINGs is unanswered and
// has data behind it.
func (l *ledger) aheadOfData() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ping := range l.open {
		if ping.own {
			return ping.end < l.sent.Load()
		}
	}
	return false
}

// confirms reports whether the server has answered a PING sent after offset.
func (l *ledger) confirms(offset int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.confirmed > offset
}
