package discoverytest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func setter(b *Backend) func([]discovery.Server) {
	return func(servers []discovery.Server) { b.Set(servers...) }
}

func breaker(b *Backend) func() {
	return func() { b.Fail(errors.New("down")) }
}

func TestBackendsKeepTheContract(t *testing.T) {
	t.Run("hand-driven", func(t *testing.T) {
		var b Backend
		Contract(t, Subject{Backend: &b, Set: setter(&b), Break: breaker(&b)})
	})
	t.Run("Share", func(t *testing.T) {
		var b Backend
		Contract(t, Subject{Backend: discovery.Share(&b), Set: setter(&b), Break: breaker(&b)})
	})
	t.Run("Poll", func(t *testing.T) {
		var list atomic.Pointer[[]discovery.Server]
		Contract(t, Subject{
			Backend: discovery.Poll(time.Millisecond, func(context.Context) ([]discovery.Server, error) { return *list.Load(), nil }),
			Set:     func(servers []discovery.Server) { list.Store(&servers) },
		})
	})
	t.Run("static", func(t *testing.T) {
		Contract(t, Subject{Fixed: func(servers []discovery.Server) discovery.Backend { return static.Servers(servers...) }})
	})
}

type update = func([]discovery.Server)

// passing returns a backend that passes on only the lists that keep accepts.
func passing(b *Backend, keep func(last, next []discovery.Server) bool) discovery.BackendFunc {
	return func(ctx context.Context, u update) error {
		var last []discovery.Server
		return b.Watch(ctx, func(next []discovery.Server) {
			if last == nil || keep(last, next) {
				u(next)
			}
			last = next
		})
	}
}

func TestContractFailsBrokenBackends(t *testing.T) {
	// Each fault must fail the check that is named for it. end releases what a
	// faulty backend has left running.
	for want, breakIt := range map[string]func(end context.Context, b *Backend) discovery.BackendFunc{
		"first list": func(context.Context, *Backend) discovery.BackendFunc {
			return func(ctx context.Context, _ update) error { <-ctx.Done(); return ctx.Err() }
		},
		"add": func(_ context.Context, b *Backend) discovery.BackendFunc {
			return passing(b, func(last, next []discovery.Server) bool { return len(next) <= len(last) })
		},
		"remove": func(_ context.Context, b *Backend) discovery.BackendFunc {
			return passing(b, func(last, next []discovery.Server) bool { return len(next) >= len(last) })
		},
		"change": func(_ context.Context, b *Backend) discovery.BackendFunc {
			return passing(b, func(last, next []discovery.Server) bool { return len(next) != len(last) })
		},
		"empty": func(_ context.Context, b *Backend) discovery.BackendFunc {
			return passing(b, func(_, next []discovery.Server) bool { return len(next) > 0 })
		},
		"cancellation": func(end context.Context, b *Backend) discovery.BackendFunc {
			return func(_ context.Context, u update) error { return b.Watch(end, u) }
		},
		"restart": func(_ context.Context, b *Backend) discovery.BackendFunc {
			var last []string // wrongly kept from one Watch to the next
			return func(ctx context.Context, u update) error {
				return b.Watch(ctx, func(next []discovery.Server) {
					if now := (Subject{}).summary(next); !slices.Equal(last, now) {
						last = now
						u(next)
					}
				})
			}
		},
		"two watches": func(_ context.Context, b *Backend) discovery.BackendFunc {
			var only sync.Mutex
			return func(ctx context.Context, u update) error {
				if !only.TryLock() {
					return errors.New("busy")
				}
				defer only.Unlock()
				return b.Watch(ctx, u)
			}
		},
		"no leak": func(end context.Context, b *Backend) discovery.BackendFunc {
			return func(ctx context.Context, u update) error {
				go func() { <-end.Done() }()
				return b.Watch(ctx, u)
			}
		},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var b Backend
				checks := Subject{Backend: breakIt(t.Context(), &b), Set: setter(&b), Timeout: 50 * time.Millisecond}.checks()
				i := slices.IndexFunc(checks, func(c check) bool { return c.name == want })
				require.Error(t, checks[i].run(t.Context()))

				var sound Backend
				checks = Subject{Backend: &sound, Set: setter(&sound), Timeout: 50 * time.Millisecond}.checks()
				require.NoError(t, checks[i].run(t.Context()))
			})
		})
	}
}

func TestContractFailsBackendsThatHideAnOutage(t *testing.T) {
	for want, onError := range map[string]func(context.Context, update, error) error{
		"got the list []":      func(ctx context.Context, u update, _ error) error { u(nil); <-ctx.Done(); return ctx.Err() },
		"got the list [];":     func(_ context.Context, u update, err error) error { u(nil); return err },
		"makes the list final": func(context.Context, update, error) error { return nil },
		"without an error":     func(ctx context.Context, _ update, _ error) error { <-ctx.Done(); return ctx.Err() },
		"no retry can mend":    func(context.Context, update, error) error { return discovery.ErrMisconfigured },
	} {
		synctest.Test(t, func(t *testing.T) {
			var b Backend
			faulty := discovery.BackendFunc(func(ctx context.Context, u update) error { return onError(ctx, u, b.Watch(ctx, u)) })
			checks := Subject{Backend: faulty, Set: setter(&b), Break: breaker(&b)}.checks()
			i := slices.IndexFunc(checks, func(c check) bool { return c.name == "outage" })
			require.ErrorContains(t, checks[i].run(t.Context()), want)
		})
	}
}

func TestGoroutinesAreToldApartByTheirOwnFunction(t *testing.T) {
	const stack = "8 @ 0x1 0x2 0x3\n# labels: {\"a\":\"b\"}\n" +
		"#\t0x1\ttime.Sleep+0x164\ttime.go:363\n" +
		"#\t0x2\tpool.keepAlive+0x2c\tpool.go:7\n" +
		"#\t0x3\tsync.(*WaitGroup).Go.func1+0x49\twaitgroup.go:258\n"
	assert.Equal(t, "pool.keepAlive", outermost(stack))
}

func TestBackendFailsUntilTheNextSet(t *testing.T) {
	var b Backend
	down := errors.New("down")
	b.Fail(down)
	_, err := discovery.RefreshFrom(&b).Refresh(t.Context(), discovery.RefreshRequest{})
	require.ErrorIs(t, err, down)

	b.SetURLs("a:1")
	servers, err := discovery.RefreshFrom(&b).Refresh(t.Context(), discovery.RefreshRequest{})
	require.NoError(t, err)
	assert.Equal(t, []discovery.Server{{URL: "a:1"}}, servers)

	running, total := b.Watches()
	assert.Equal(t, [2]int{0, 2}, [2]int{running, total})
}
