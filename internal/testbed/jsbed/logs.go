package jsbed

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"
)

// readLog is the record of a reader that follows the feed.
type readLog struct {
	name   string
	source *ackLog
	start  time.Time
	errors errorLog

	mu       sync.Mutex // guards the fields below
	arrivals []arrival  // of first copies, in order
	seen     map[int]bool
	next     int // the lowest number not yet seen
	repeated int
}

type arrival struct {
	at     time.Time
	number int
	lacked int // the lowest number not seen before this arrival
}

func (l *readLog) receive(data []byte) {
	number, err := strconv.Atoi(string(data))
	if err != nil {
		l.errors.add(err)
		return
	}
	l.add(number, time.Now())
}

func (l *readLog) add(number int, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.seen[number] {
		l.repeated++
		return
	}
	l.arrivals = append(l.arrivals, arrival{at, number, l.next})
	l.seen[number] = true
	for l.seen[l.next] {
		l.next++
	}
}

// countBefore returns how many of the sorted times are before t.
func countBefore(times []time.Time, t time.Time) int {
	count, _ := slices.BinarySearchFunc(times, t, time.Time.Compare)
	return count
}

func (l *readLog) caughtUp(due time.Time) bool {
	return l.firstLacking() >= countBefore(l.source.times(), due)
}

func (l *readLog) firstLacking() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.next
}

func (l *readLog) result(due, end time.Time) Result {
	acked := l.source.times()
	l.mu.Lock()
	defer l.mu.Unlock()
	r := Result{Name: l.name, Done: len(l.seen), Repeated: l.repeated, Errors: l.errors.counts()}
	// waited returns for how much of the time between from and to a number was stored.
	waited := func(number int, from, to time.Time) time.Duration {
		if number >= len(acked) {
			return 0
		}
		return min(to.Sub(from), to.Sub(acked[number]))
	}
	last := l.start
	for _, a := range l.arrivals {
		r.Stall = max(r.Stall, waited(a.lacked, last, a.at))
		r.Delay = max(r.Delay, waited(a.number, l.start, a.at))
		last = a.at
	}
	r.Stall = max(r.Stall, waited(l.next, last, end))
	for number := range countBefore(acked, due) {
		if !l.seen[number] {
			r.Missed++
		}
	}
	return r
}

// callLog is the record of a part that makes calls.
type callLog struct {
	name   string
	errors errorLog

	mu           sync.Mutex // guards the fields below
	done, failed int
	stall        time.Duration
	lastGood     time.Time // when the latest call to succeed began
	failingSince time.Time // when the first call to fail after that one began, or zero
}

func (l *callLog) call(do func() error) {
	start := time.Now()
	err := do()
	l.add(start, time.Now(), err)
}

func (l *callLog) add(start, end time.Time, err error) {
	l.errors.add(err)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.failed++
		if l.failingSince.IsZero() && start.After(l.lastGood) {
			l.failingSince = start
		}
		return
	}
	l.done++
	l.stall = max(l.stall, end.Sub(start), l.failingFor(end))
	if start.After(l.lastGood) {
		l.lastGood, l.failingSince = start, time.Time{}
	}
}

func (l *callLog) failingFor(now time.Time) time.Duration {
	if l.failingSince.IsZero() {
		return 0
	}
	return now.Sub(l.failingSince)
}

func (l *callLog) caughtUp(due time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastGood.After(due)
}

func (l *callLog) result(_, end time.Time) Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Result{Name: l.name, Done: l.done, Stall: max(l.stall, l.failingFor(end)), Failed: l.failed, Errors: l.errors.counts()}
}

// errorLog counts errors by their text.
type errorLog struct {
	mu     sync.Mutex
	byText map[string]int
}

// add ignores nil.
func (l *errorLog) add(err error) {
	if err == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byText == nil {
		l.byText = map[string]int{}
	}
	l.byText[err.Error()]++
}

func (l *errorLog) counts() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.byText)
}
