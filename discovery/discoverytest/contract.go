package discoverytest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/natscout/natscout/discovery"
)

// Subject is a backend under test, and the means to change what it lists.
type Subject struct {
	Backend discovery.Backend
	// Set makes the registry hold exactly these servers. Their URLs have the
	// form nats://127.0.0.N:4222 and are never dialled; each has a Priority.
	Set func(servers []discovery.Server)
	// Break makes the registry fail until the next Set, as by answering with an
	// error. It adds the check that an outage ends Watch with an error, and is
	// not passed on as an empty list.
	Break func()

	// Fixed is for a backend whose list is final. It is given in place of
	// Backend and Set, and leaves out the checks that change a list.
	Fixed func(servers []discovery.Server) discovery.Backend
	// NoPriority is for a registry that cannot store a Priority. It leaves out
	// the check that changes a record.
	NoPriority bool
	// Timeout is how long each thing that must happen may take. The default
	// is 30s.
	Timeout time.Duration
}

// Contract tests that a backend keeps the rules of [discovery.Backend]. It runs
// a subtest each for the first list, adding, changing and removing a server, an
// empty list, cancellation, a restart, two watches at once, leaks, and an outage
// if the Subject has Break.
//
// It waits for the backend to notice several changes, so give a backend that
// polls an interval of milliseconds.
func Contract(t *testing.T, s Subject) {
	t.Helper()
	if (s.Fixed == nil) == (s.Backend == nil) || (s.Backend == nil) != (s.Set == nil) {
		t.Fatal("discoverytest: a Subject needs either Backend and Set, or Fixed")
	}
	if s.Break != nil && s.Set == nil {
		t.Fatal("discoverytest: Break needs Set, which ends the outage")
	}
	for _, c := range s.checks() {
		// Set may stop the test that it belongs to, so it runs in that test.
		err := c.run(t.Context())
		t.Run(c.name, func(t *testing.T) {
			if err != nil {
				t.Error(err)
			}
		})
	}
}

type check struct {
	name string
	run  func(context.Context) error
}

func (s Subject) checks() []check {
	s.Timeout = cmp.Or(s.Timeout, 30*time.Second)
	checks := []check{{"first list", s.firstList}}
	if s.Fixed == nil {
		checks = append(checks,
			check{"add", s.follows(server(1, 1), server(2, 2), server(3, 3))},
			check{"remove", s.follows(server(2, 2))},
			check{"empty", s.empty})
		if !s.NoPriority {
			checks = append(checks, check{"change", s.follows(server(1, 7), server(2, 2))})
		}
	}
	if s.Break != nil {
		checks = append(checks, check{"outage", s.outage})
	}
	return append(checks,
		check{"cancellation", s.cancellation},
		check{"restart", s.restart},
		check{"two watches", s.twoWatches},
		check{"no leak", s.noLeak})
}

func server(n, priority int) discovery.Server {
	return discovery.Server{URL: fmt.Sprintf("nats://127.0.0.%d:4222", n), Priority: priority}
}

func initial() []discovery.Server { return []discovery.Server{server(1, 1), server(2, 2)} }

// prepare returns the backend, with the initial list in its registry.
func (s Subject) prepare() discovery.Backend {
	if s.Fixed != nil {
		return s.Fixed(initial())
	}
	s.Set(initial())
	return s.Backend
}

// during runs f while a watch is running that has delivered want.
func (s Subject) during(ctx context.Context, b discovery.Backend, want []discovery.Server, f func(*watch) error) error {
	w := s.watch(ctx, b)
	err := w.await(want)
	if err == nil && f != nil {
		err = f(w)
	}
	return errors.Join(err, w.stop())
}

func (s Subject) firstList(ctx context.Context) error {
	return s.during(ctx, s.prepare(), initial(), nil)
}

func (s Subject) follows(next ...discovery.Server) func(context.Context) error {
	return func(ctx context.Context) error {
		return s.during(ctx, s.prepare(), initial(), func(w *watch) error {
			s.Set(clone(next))
			return w.await(next)
		})
	}
}

func (s Subject) empty(ctx context.Context) error {
	if err := s.follows()(ctx); err != nil {
		return err
	}
	return s.during(ctx, s.Backend, nil, func(w *watch) error {
		s.Set(initial())
		return w.await(initial())
	})
}

func (s Subject) cancellation(ctx context.Context) error {
	b := s.prepare()
	ended, cancel := context.WithCancel(ctx)
	cancel()
	return errors.Join(s.watch(ended, b).stop(), s.during(ctx, b, initial(), nil))
}

// restart checks that a new Watch delivers the list, changed or not.
func (s Subject) restart(ctx context.Context) error {
	b := s.prepare()
	for range 2 {
		if err := s.during(ctx, b, initial(), nil); err != nil {
			return err
		}
	}
	if s.Fixed != nil {
		return nil
	}
	s.Set([]discovery.Server{server(3, 3)})
	return s.during(ctx, b, []discovery.Server{server(3, 3)}, nil)
}

// outage checks a Watch that is running when the registry breaks, one that
// begins while it is broken, and the recovery.
func (s Subject) outage(ctx context.Context) error {
	b := s.prepare()
	err := s.during(ctx, b, initial(), func(w *watch) error {
		w.forgetEarlierLists()
		s.Break()
		return w.awaitFailure(initial())
	})
	if err != nil {
		return fmt.Errorf("when the registry broke: %w", err)
	}

	w := s.watch(ctx, b)
	if err := errors.Join(w.awaitFailure(initial()), w.stop()); err != nil {
		return fmt.Errorf("while the registry was broken: %w", err)
	}

	// A backend may remember an error for a while, so it is retried as a
	// connection would.
	s.Set(initial())
	for deadline := time.Now().Add(s.Timeout); ; time.Sleep(10 * time.Millisecond) {
		err := s.during(ctx, b, initial(), nil)
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after the registry's repair: %w", err)
		}
	}
}

func (s Subject) twoWatches(ctx context.Context) error {
	b := s.prepare()
	return s.during(ctx, b, initial(), func(first *watch) error {
		return s.during(ctx, b, initial(), func(second *watch) error {
			if s.Fixed != nil {
				return nil
			}
			next := []discovery.Server{server(3, 3)}
			s.Set(clone(next))
			return errors.Join(first.await(next), second.await(next))
		})
	})
}
