package source_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery/source"
	"github.com/natscout/natscout/internal/kubeapi"
	"github.com/natscout/natscout/internal/testbed"
)

// The command's tests open these sources against a real API server. This one
// shows which login it was sent, as the name of its one pod.
func TestKubernetesLogins(t *testing.T) {
	ca := testbed.NewCA(t)
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("watch") {
			fmt.Fprintf(w, `{"metadata": {"resourceVersion": "1"}, "items": [{"ports": [{"name": "nats", "port": 4222}, {"name": "ws", "port": 8080}],
				"endpoints": [{"addresses": ["192.0.2.1"], "hostname": %q}]}]}`, r.Header.Get("Authorization"))
		}
	}))
	api.TLS = ca.ServerConfig()
	api.StartTLS()
	t.Cleanup(api.Close)
	address, dir := api.Listener.Addr().String(), t.TempDir()
	host, port, _ := net.SplitHostPort(address)
	pod := env{"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
	table := source.Table{"kubernetes": source.KubernetesOpener(kubeapi.Pod{Getenv: func(name string) string { return pod[name] }, Dir: dir})}
	open := func(raw string) source.Source {
		s, err := table.Open(raw)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, s.Close()) })
		return s
	}
	login := func(s source.Source) string {
		servers, err := firstList(t, s)
		require.NoError(t, err)
		return servers[0].Name
	}

	_, err := table.Open("kubernetes:///ns/nats")
	require.ErrorContains(t, err, "automountServiceAccountToken")
	require.NoError(t, os.Rename(ca.File(), filepath.Join(dir, "ca.crt")))
	write(t, filepath.Join(dir, "token"), "first\n")
	inPod := open("Kubernetes:///NS/nats/")
	assert.Equal(t, "kubernetes ns/nats at "+address, fmt.Sprint(inPod.Backend))
	assert.Equal(t, "Bearer first", login(inPod))
	write(t, filepath.Join(dir, "token"), "second")
	assert.Equal(t, "Bearer second", login(inPod))

	own := write(t, filepath.Join(t.TempDir(), "token"), "own")
	assert.Equal(t, "Bearer own", login(open("kubernetes:///ns/nats?token_file="+own)))
	assert.Empty(t, login(open("kubernetes://"+address+"/ns/nats?cacert="+ca.File())), "the pod's token goes to no named host")

	servers, err := firstList(t, open("kubernetes:///ns/nats?port=ws&scheme=WSS&profile=p&tls_name=nats.example.com"))
	require.NoError(t, err)
	assert.Equal(t, "wss://192.0.2.1:8080", servers[0].URL)
	assert.Equal(t, "p", servers[0].Profile)
	assert.Equal(t, "nats.example.com", servers[0].Settings.TLSName)
}

func TestKubernetesDefaultAddresses(t *testing.T) {
	for raw, want := range map[string]string{
		"kubernetes+http:///ns/nats": "127.0.0.1:8001",
		"kubernetes://[::1]/ns/nats": "[::1]:443",
	} {
		assert.Equal(t, "kubernetes ns/nats at "+want, fmt.Sprint(open(t, nil, raw).Backend))
	}
}
