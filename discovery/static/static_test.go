package static_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
)

func TestNew(t *testing.T) {
	for name, tc := range map[string]struct{ in, want []string }{
		"none":                 {nil, nil},
		"commas and blanks":    {[]string{" a:1 , ,nats://b,", "c"}, []string{"a:1", "nats://b", "c"}},
		"credentials stay":     {[]string{"nats://u:p@a"}, []string{"nats://u:p@a"}},
		"TLS spreads to bare":  {[]string{"u:p@a", "tls://b", "nats://c"}, []string{"tls://u:p@a", "tls://b", "nats://c"}},
		"wss requires TLS too": {[]string{"a,wss://b,nats://c"}, []string{"tls://a", "wss://b", "nats://c"}},
		"all ws":               {[]string{"ws://a,b:8080"}, []string{"ws://a", "ws://b:8080"}},
		"all wss":              {[]string{"a,wss://b"}, []string{"wss://a", "wss://b"}},
		"ws beside nats":       {[]string{"ws://a,nats://b,c"}, []string{"ws://a", "nats://b", "c"}},
	} {
		var got []string
		updates := 0
		require.NoError(t, static.New(tc.in...).Watch(t.Context(), func(list []discovery.Server) {
			updates++
			for _, s := range list {
				got = append(got, s.URL)
			}
		}), name)
		assert.Equal(t, 1, updates, name)
		assert.Equal(t, tc.want, got, name)
	}
}

func TestMalformedURL(t *testing.T) {
	for want, b := range map[string]discovery.Backend{
		`"nats://xxxxx@b:port": the port`:  static.New("a", "nats://u:hunter2@b:port"),
		"write a comma in credentials as":  static.New("nats://u:hunter2,x@b"),
		`entry 2: server URL "": is empty`: static.Servers(discovery.Server{URL: "a"}, discovery.Server{}),
	} {
		err := b.Watch(t.Context(), func([]discovery.Server) { t.Error("a broken list was passed on") })
		require.ErrorIs(t, err, discovery.ErrMisconfigured)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestServersKeepsACopy(t *testing.T) {
	s := discovery.Server{URL: "a", Labels: map[string]string{"k": "v"}, Settings: discovery.Settings{TLSFirst: true}}
	want := []discovery.Server{s.Clone()}
	b := static.Servers(s)
	s.Labels["k"] = "changed"

	got, err := discovery.RefreshFrom(b).Refresh(t.Context(), discovery.RefreshRequest{})
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestPrinting(t *testing.T) {
	b := static.New("nats://u:hunter2@a")
	assert.Equal(t, "static static static.Servers([nats://xxxxx@a])", fmt.Sprintf("%v %+v %#v", b, b, b))
}
