package discovery_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
)

func secretTransport() discovery.Settings {
	return discovery.Settings{
		WebSocket: &discovery.WebSocket{Compression: true, Path: "/?s3cret", Header: http.Header{"Cookie": {"s3cret"}}},
		Proxy:     &discovery.Proxy{URL: "http://u:s3cret@proxy:3128", User: "s3cret", Password: "s3cret"},
	}
}

func TestTransportSecretsStayHidden(t *testing.T) {
	s := secretTransport()
	assert.Equal(t, "settings(websocket(compression, path, headers), proxy(http://xxxxx@proxy:3128))", s.String())
	for _, v := range []any{s, s.WebSocket, *s.WebSocket, s.Proxy, *s.Proxy, discovery.Server{Settings: s}} {
		var out bytes.Buffer
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]q", v)
		require.NoError(t, json.NewEncoder(&out).Encode(v))
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "v", v)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", v)
		assert.NotContains(t, out.String(), "s3cret")
	}
}

func TestCloneCopiesTransport(t *testing.T) {
	s := discovery.Server{Settings: secretTransport()}
	clone := s.Clone().Settings
	clone.WebSocket.Header["Cookie"][0], clone.WebSocket.Path, clone.Proxy.URL = "", "", ""
	assert.Equal(t, secretTransport(), s.Settings)
}
