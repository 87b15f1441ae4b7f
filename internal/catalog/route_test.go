package catalog

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
)

func listOf(t *testing.T, servers ...discovery.Server) List {
	l, skipped, err := newList(servers, "one")
	require.NoError(t, err)
	require.Empty(t, skipped)
	return l
}

func TestWhatPartsServersAtOneAddress(t *testing.T) {
	named := func(name string) discovery.Settings { return discovery.Settings{TLSName: name} }
	for _, tc := range []struct {
		a, b discovery.Server
		want int
	}{
		{discovery.Server{URL: "ws://door?node=a"}, discovery.Server{URL: "ws://door?node=b", Source: "two"}, 2},
		{discovery.Server{URL: "ws://door"}, discovery.Server{URL: "ws://door?node=b"}, 2},
		{discovery.Server{URL: "tls://door", Settings: named("a")}, discovery.Server{URL: "tls://door", Settings: named("b")}, 2},
		{discovery.Server{URL: "ws://door?node=a"}, discovery.Server{URL: "ws://DOOR:80/?node=a"}, 1},
		{discovery.Server{URL: "ws://door?token=t"}, discovery.Server{URL: "ws://door", Source: "two"}, 1},
		{discovery.Server{URL: "tls://door"}, discovery.Server{URL: "tls://door", Settings: named("b"), Source: "two"}, 1},
	} {
		l := listOf(t, tc.a, tc.b)
		require.Len(t, l.Entries, tc.want, "%s and %s", tc.a.URL, tc.b.URL)
		for _, e := range l.Entries {
			assert.Equal(t, e.Key, l.KeyOf(e.Server))
			assert.NotContains(t, e.Key, "node=")
		}
	}
}

func TestAChangeNamesTheRightServerAtOneAddress(t *testing.T) {
	a, b := discovery.Server{URL: "ws://door:80?node=a", Source: "one"}, discovery.Server{URL: "ws://door:80?node=b", Source: "one"}
	change := diff(listOf(t, a, b), listOf(t, b))
	assert.Equal(t, [][]discovery.Server{nil, nil, {a}}, [][]discovery.Server{change.Added, change.Changed, change.Removed})
	change = diff(listOf(t, a), listOf(t, b))
	assert.Equal(t, [][]discovery.Server{nil, {b}, nil}, [][]discovery.Server{change.Added, change.Changed, change.Removed})
}
