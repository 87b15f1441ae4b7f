package consul_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type meta = map[string]string

// listing is one update, with the warnings that came before it.
type listing struct {
	servers  []discovery.Server
	warnings []error
}

func (l listing) urls() []string {
	urls := []string{}
	for _, s := range l.servers {
		urls = append(urls, s.URL)
	}
	return urls
}

// watcher is a Watch that runs until it fails or the test ends.
type watcher struct {
	tb     testing.TB
	lists  chan listing
	failed chan error
}

func watch(tb testing.TB, b discovery.Backend) *watcher {
	w := &watcher{tb, make(chan listing, 4096), make(chan error, 1)}
	var wg sync.WaitGroup
	tb.Cleanup(wg.Wait)
	wg.Go(func() {
		defer close(w.lists)
		var warnings []error
		ctx := discovery.WithWarnings(tb.Context(), func(err error) { warnings = append(warnings, err) })
		w.failed <- b.Watch(ctx, func(servers []discovery.Server) {
			select {
			case w.lists <- listing{servers, warnings}:
			case <-ctx.Done():
			}
			warnings = nil
		})
	})
	return w
}

// await returns the next list for which ok holds.
func (w *watcher) await(ok func(listing) bool) listing {
	w.tb.Helper()
	var l listing
	testbed.Eventually(w.tb, func() bool {
		for {
			select {
			case next, open := <-w.lists:
				if !open {
					w.tb.Fatalf("Watch ended: %v", <-w.failed)
				}
				if l = next; ok(l) {
					return true
				}
			default:
				return false
			}
		}
	}, "the list did not come")
	return l
}

func (w *watcher) awaitLen(n int) listing {
	w.tb.Helper()
	return w.await(func(l listing) bool { return len(l.servers) == n })
}

// first returns a backend's first list, or why there is none.
func first(tb testing.TB, b discovery.Backend) (l listing, err error) {
	ctx, cancel := context.WithTimeout(tb.Context(), testbed.Patience)
	defer cancel()
	listed := false
	err = b.Watch(discovery.WithWarnings(ctx, func(err error) { l.warnings = append(l.warnings, err) }), func(servers []discovery.Server) {
		l.servers, listed = servers, true
		cancel()
	})
	if listed {
		return l, nil
	}
	return l, err
}

func mustFirst(tb testing.TB, b discovery.Backend) listing {
	tb.Helper()
	l, err := first(tb, b)
	require.NoError(tb, err)
	return l
}

const fakeToken = "s3cr3t-t0ken"

// fake returns a client of a stand-in for answers that the installed Consul
// cannot give.
func fake(tb testing.TB, handle http.HandlerFunc) *api.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Consul-Index", "1")
		w.Header().Set("X-Consul-LastContact", "0")
		w.Header().Set("X-Consul-KnownLeader", "true")
		handle(w, r)
	}))
	tb.Cleanup(server.Close)
	client, err := api.NewClient(&api.Config{Address: server.URL, Token: fakeToken, HttpClient: server.Client()})
	require.NoError(tb, err)
	return client
}
