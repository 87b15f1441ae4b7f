package discoverytest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/natscout/natscout/discovery"
)

// watch is one running call of Watch.
type watch struct {
	subject  Subject
	cancel   context.CancelFunc
	updated  chan struct{}
	returned chan struct{}
	err      error // of Watch, once returned is closed

	mu    sync.Mutex
	last  []string   // nil before the first update
	lists [][]string // each list that differed from the one before
}

func (s Subject) watch(ctx context.Context, b discovery.Backend) *watch {
	w := &watch{subject: s, updated: make(chan struct{}, 1), returned: make(chan struct{})}
	ctx, w.cancel = context.WithCancel(ctx)
	go func() {
		defer close(w.returned)
		w.err = b.Watch(ctx, func(servers []discovery.Server) {
			w.mu.Lock()
			defer w.mu.Unlock()
			list := s.summary(servers)
			if w.last == nil || !slices.Equal(list, w.last) {
				w.last, w.lists = list, append(w.lists, list)
			}
			select {
			case w.updated <- struct{}{}:
			default:
			}
		})
	}()
	return w
}

// summary reduces a list to what the contract compares.
func (s Subject) summary(servers []discovery.Server) []string {
	out := make([]string, len(servers))
	for i, server := range servers {
		if out[i] = server.Key(); !s.NoPriority {
			out[i] += fmt.Sprintf("(priority %d)", server.Priority)
		}
	}
	slices.Sort(out)
	return out
}

// await waits until the latest list is want.
func (w *watch) await(want []discovery.Server) error {
	wanted, timeout := w.subject.summary(want), time.After(w.subject.Timeout)
	for problem := ""; ; {
		w.mu.Lock()
		last := w.last
		w.mu.Unlock()
		switch {
		case last != nil && slices.Equal(last, wanted):
			return nil
		case problem != "" && last == nil:
			return fmt.Errorf("%s without a list; want %v", problem, wanted)
		case problem != "":
			return fmt.Errorf("%s with the list %v; want %v", problem, last, wanted)
		}
		select {
		case <-w.updated:
		case <-w.returned:
			problem = fmt.Sprintf("Watch returned (error: %v)", w.err)
		case <-timeout:
			problem = w.subject.Timeout.String() + " passed"
		}
	}
}

func (w *watch) forgetEarlierLists() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lists = nil
}

// awaitFailure waits until Watch returns an error that is worth a retry. Until
// then it may deliver no list but the one that the registry held.
func (w *watch) awaitFailure(held []discovery.Server) error {
	allowed, timeout := w.subject.summary(held), time.After(w.subject.Timeout)
	for returned := false; ; {
		w.mu.Lock()
		lists := w.lists
		w.mu.Unlock()
		for _, list := range lists {
			if !slices.Equal(list, allowed) {
				return fmt.Errorf("got the list %v; want an error, so that the last list stands", list)
			}
		}
		switch {
		case returned && w.err == nil:
			return errors.New("got nil from Watch, which makes the list final; want an error")
		case returned && errors.Is(w.err, discovery.ErrMisconfigured):
			return fmt.Errorf("got an error that says no retry can mend it: %w", w.err)
		case returned:
			return nil
		}
		select {
		case <-w.updated:
		case <-w.returned:
			returned = true
		case <-timeout:
			return fmt.Errorf("%s passed without an error from Watch", w.subject.Timeout)
		}
	}
}

// stop cancels the watch and waits for it to return.
func (w *watch) stop() error {
	w.cancel()
	select {
	case <-w.returned:
		return nil
	case <-time.After(w.subject.Timeout):
		return fmt.Errorf("%s after its context ended, Watch has not returned", w.subject.Timeout)
	}
}
