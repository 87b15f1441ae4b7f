package dial_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/testbed"
)

func dialURL(t *testing.T, d dial.Dialer, url string, s discovery.Settings) *dial.Link {
	t.Helper()
	d.Timeout = testbed.Patience
	l, failed := d.Dial(t.Context(), dial.Target{Server: discovery.Server{URL: url}, Settings: s})
	require.Nil(t, failed)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestLeafPath(t *testing.T) {
	paths := make(chan string, 1)
	door := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { paths <- r.RequestURI }))
	defer door.Close()
	d := dial.Dialer{Timeout: testbed.Patience, Leaf: true}
	for path, want := range map[string]string{
		"": "/leafnode", "/": "/leafnode", "/leafnode": "/leafnode", "/a/leafnode/": "/a/leafnode",
		"/a%2Fb?k=1": "/a%2Fb/leafnode?k=1", "/myleafnode": "/myleafnode/leafnode",
	} {
		_, failed := d.Dial(t.Context(), dial.Target{Server: discovery.Server{URL: "ws://" + door.Listener.Addr().String() + path}})
		require.NotNil(t, failed)
		assert.Equal(t, want, testbed.Receive(t, paths))
	}
}

func TestBehindFrontDoor(t *testing.T) {
	s := testbed.StartServer(t, testbed.WebSocket(t), testbed.LeafPort(t))
	assert.False(t, dialURL(t, dial.Dialer{}, s.URL(), discovery.Settings{}).BehindFrontDoor())

	_, port, _ := net.SplitHostPort(s.WebSocketHostPort())
	for _, own := range []string{s.WebSocketHostPort(), "LocalHost:" + port} {
		l := dialURL(t, dial.Dialer{Leaf: true}, "ws://localhost:"+port, discovery.Settings{})
		l.Gossip(proto.Info{LeafWSURLs: []string{"127.0.0.1:1"}, LeafURLs: []string{own}})
		assert.True(t, l.BehindFrontDoor())
		l.Gossip(proto.Info{LeafWSURLs: []string{own}})
		l.Gossip(proto.Info{})
		assert.False(t, l.BehindFrontDoor())
	}
}
