package kubernetes_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/kubebed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var natsPort = map[string]int{"nats": 4222}

// firstList returns the backend's first list, and the warnings that came with it.
func firstList(t *testing.T, b discovery.Backend) (servers []discovery.Server, warnings []error, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	ctx = discovery.WithWarnings(ctx, func(err error) { warnings = append(warnings, err) })
	servers, err = discovery.RefreshFrom(b).Refresh(ctx, discovery.RefreshRequest{})
	return servers, warnings, err
}

func urlsOf(servers []discovery.Server) (urls []string) {
	for _, s := range servers {
		urls = append(urls, s.URL)
	}
	return urls
}

// follower watches a backend as a connection does.
type follower struct {
	*catalog.Catalog
	t      *testing.T
	stales atomic.Int64
}

func follow(t *testing.T, b discovery.Backend) *follower {
	f := &follower{t: t}
	f.Catalog = catalog.New(t.Context(), catalog.Options{Backends: []discovery.Backend{b}, Emit: func(e failover.Event) {
		if _, ok := e.(failover.BackendStale); ok {
			f.stales.Add(1)
		}
	}})
	return f
}

// urls leaves out the last resort, so that a list which has turned empty shows.
func (f *follower) urls() (urls []string) {
	for _, e := range f.View().Entries {
		if e.Rank == catalog.Listed {
			urls = append(urls, e.URL)
		}
	}
	return urls
}

// await waits until the list is fresh and has these URLs.
func (f *follower) await(urls ...string) {
	f.t.Helper()
	testbed.Eventually(f.t, func() bool { return !f.Backends()[0].Stale && slices.Equal(f.urls(), urls) }, "the list never was %v", urls)
}

// awaitStale waits until the backend fails, checks that it keeps these URLs, and
// returns the failure.
func (f *follower) awaitStale(urls ...string) (err error) {
	f.t.Helper()
	testbed.Eventually(f.t, func() bool {
		err = f.Backends()[0].Err
		return err != nil
	})
	require.Equal(f.t, urls, f.urls())
	return err
}

// accountDir returns a folder like the one that Kubernetes mounts in a pod.
func accountDir(t *testing.T, ca *testbed.CA, namespace, token string) string {
	dir := t.TempDir()
	require.NoError(t, os.Rename(ca.File(), filepath.Join(dir, "ca.crt")))
	replaceFile(t, dir, "namespace", namespace)
	replaceFile(t, dir, "token", token)
	return dir
}

func replaceFile(t *testing.T, dir, name, content string) {
	require.NoError(t, os.Rename(kubebed.WriteFile(t, content), filepath.Join(dir, name)))
}
