package kubernetes_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/kubernetes"
	"github.com/natscout/natscout/internal/kubeapi"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/kubebed"
)

// These tests give the backend answers that a real API server cannot be made to give.

func listOf(endpoints string) string {
	return `{"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "a"}, "ports": [{"port": 4222}], "endpoints": [` + endpoints + `]}]}`
}

var onePod = listOf(`{"addresses": ["192.0.2.1"]}`)

func isWatch(r *http.Request) bool { return r.URL.Query().Has("watch") }

func respond(code int, body string) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
}

// scripted returns a backend whose requests go to answer, and not to the network.
func scripted(address string, answer func(*http.Request) *http.Response) discovery.Backend {
	return kubernetes.New("ns", "nats", kubernetes.APIServer(address, &http.Client{
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) { return answer(r), nil }),
	}))
}

// listing answers a list with body, and ends each watch at once.
func listing(body string) func(*http.Request) *http.Response {
	return func(r *http.Request) *http.Response {
		if isWatch(r) {
			return respond(http.StatusOK, "")
		}
		return respond(http.StatusOK, body)
	}
}

func TestSparseAndBadEndpoints(t *testing.T) {
	servers, warnings, err := firstList(t, scripted("127.0.0.1", listing(listOf(`
		{"addresses": ["192.0.2.1", "192.0.2.9"], "hostname": "h"},
		{"addresses": ["192.0.2.2"], "conditions": {"ready": false}},
		{"addresses": ["192.0.2.3"], "conditions": {"ready": true, "serving": false}},
		{"addresses": ["user:x@host"]}, {"addresses": ["192.0.2.4"], "zone": "\u001b[2J"}, null`))))
	require.NoError(t, err)
	require.Equal(t, []string{url(1)}, urlsOf(servers))
	assert.Equal(t, "h", servers[0].Name)
	assert.Equal(t, `[skipped a, endpoint 4: "user:x@host" is not an IP address `+
		`skipped a, endpoint 5: the endpoint's name, zone or node has a control character `+
		`skipped a, endpoint 6: the endpoint has no address]`, fmt.Sprint(warnings))
}

func TestASliceWithoutThePortIsSkipped(t *testing.T) {
	servers, warnings, err := firstList(t, scripted("127.0.0.1", listing(`{"metadata": {"resourceVersion": "7"}, "items": [
		{"metadata": {"name": "a"}, "ports": [{"name": "nats", "port": 4222}], "endpoints": [{"addresses": ["192.0.2.1"]}]},
		{"metadata": {"name": "b"}, "ports": [{"name": "nats", "port": 4222, "protocol": "UDP"}], "endpoints": [{"addresses": ["192.0.2.2"]}]}]}`)))
	require.NoError(t, err)
	assert.Equal(t, []string{url(1)}, urlsOf(servers))
	assert.Equal(t, `[skipped b: the slice has no TCP port "nats"]`, fmt.Sprint(warnings))
}

func TestDualStackFollowsTheAPIServersFamily(t *testing.T) {
	dual := listing(listOf(`{"addresses": ["192.0.2.1"], "targetRef": {"uid": "1"}}, {"addresses": ["2001:db8::1"], "targetRef": {"uid": "1"}}`))
	for address, want := range map[string]string{"127.0.0.1": url(1), "[2001:db8::ff]:443": "nats://[2001:db8::1]:4222"} {
		servers, _, err := firstList(t, scripted(address, dual))
		require.NoError(t, err)
		assert.Equal(t, []string{want}, urlsOf(servers))
	}
}

func TestOtherAnswersAreNoList(t *testing.T) {
	for _, body := range []string{"", "{}", "null", "[]", "<html>", onePod[:60], `{"kind": "Status", "code": 500}`} {
		_, _, err := firstList(t, scripted("127.0.0.1", listing(body)))
		assert.ErrorContains(t, err, "list at the API server 127.0.0.1: ", body)
	}
}

func TestBrokenEventsEndTheWatch(t *testing.T) {
	for events, want := range map[string]string{
		`{"type": "ERROR", "object": {"code": 500, "message": "a\u001b[2J"}}`: `500 Internal Server Error (a\x1b[2J)`,
		`{"type": "ADDED", "object": {`:                                       "unexpected EOF",
		onePod:                                                                "not that of a Kubernetes API server",
	} {
		b := scripted("127.0.0.1", func(r *http.Request) *http.Response {
			return respond(http.StatusOK, map[bool]string{true: events, false: onePod}[isWatch(r)])
		})
		err := b.Watch(t.Context(), func(servers []discovery.Server) { assert.Equal(t, []string{url(1)}, urlsOf(servers)) })
		assert.ErrorContains(t, err, want)
	}
}

func TestWatchesThatEndAtOnceArePaced(t *testing.T) {
	for _, code := range []int{http.StatusOK, http.StatusGone} {
		synctest.Test(t, func(t *testing.T) {
			lists := 0
			b := scripted("127.0.0.1", func(r *http.Request) *http.Response {
				if isWatch(r) {
					return respond(code, "")
				}
				lists++
				return respond(http.StatusOK, onePod)
			})
			ctx, cancel := context.WithTimeout(t.Context(), 9500*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, b.Watch(ctx, func([]discovery.Server) {}), context.DeadlineExceeded)
			assert.Equal(t, 10, lists)
		})
	}
}

func TestTooManyRequestsKeepsTheListAndWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refusals atomic.Int64
		start := time.Now()
		f := follow(t, scripted("127.0.0.1", func(r *http.Request) *http.Response {
			if since := time.Since(start); since == 0 || since > 30*time.Second {
				return listing(onePod)(r)
			}
			refusals.Add(1)
			resp := respond(http.StatusTooManyRequests, "")
			resp.Header.Set("Retry-After", "20")
			return resp
		}))
		time.Sleep(40 * time.Second)
		require.ErrorContains(t, f.awaitStale(url(1)), "429 Too Many Requests")
		assert.EqualValues(t, 2, refusals.Load())
		f.await(url(1))
	})
}

func TestADeadHTTP2ConnectionIsLeft(t *testing.T) {
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, 2, r.ProtoMajor)
		if !isWatch(r) {
			fmt.Fprint(w, onePod)
		}
	}))
	api.EnableHTTP2 = true
	api.StartTLS()
	t.Cleanup(api.Close)
	first, client := testbed.StartProxy(t, api.Listener.Addr().String()), api.Client()
	var dials atomic.Int64
	client.Transport.(*http.Transport).DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if dials.Add(1) == 1 {
			address = first.HostPort()
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	f := follow(t, kubernetes.New("ns", "nats", kubernetes.APIServer(api.URL, client), kubernetes.RequestTimeout(time.Second)))
	f.await(url(1))
	first.Freeze()
	testbed.Eventually(t, func() bool { return f.stales.Load() > 0 })
	f.await(url(1))
}

func TestTheTokenStaysWithTheAPIServer(t *testing.T) {
	elsewhere := testbed.StartSilent(t)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/prefix/apis/discovery.k8s.io/v1/namespaces/ns/endpointslices", r.URL.Path)
		w.Header().Set("Location", "http://"+elsewhere.HostPort())
		w.WriteHeader(http.StatusFound)
		fmt.Fprintf(w, `{"kind": "Status", "message": %q}`, r.Header.Get("Authorization"))
	}))
	defer api.Close()
	client, err := kubeapi.NewClient(nil, kubebed.WriteFile(t, "hunter2"))
	require.NoError(t, err)
	_, _, err = firstList(t, kubernetes.New("ns", "nats", kubernetes.APIServer(api.URL+"/prefix/", client)))
	require.ErrorContains(t, err, "302 Found (Bearer xxxxx)")
	assert.Zero(t, elsewhere.Accepted())
}

func TestMisconfigured(t *testing.T) {
	server := kubernetes.APIServer(testbed.StartSilent(t).HostPort(), nil)
	outside := kubernetes.InPod(nil, t.TempDir())
	with := func(opt kubernetes.Option) discovery.Backend {
		return kubernetes.New("ns", "nats", outside, server, opt)
	}
	for want, b := range map[string]discovery.Backend{
		"not a Kubernetes pod":        kubernetes.New("ns", "nats", outside, nil),
		"the namespace is empty":      kubernetes.New("", "nats", outside, server),
		"the name of a namespace":     kubernetes.New("../x", "nats", outside, server),
		"the name of a Service":       kubernetes.New("ns", "a,b=c", outside, server),
		"the name of a port":          with(kubernetes.Port("-1")),
		"between 1 and 65535":         with(kubernetes.Port("65536")),
		"Scheme must be":              with(kubernetes.Scheme("http")),
		"control character":           with(kubernetes.Profile("\n")),
		"RequestTimeout is negative":  with(kubernetes.RequestTimeout(-1)),
		"RereadEvery is negative":     with(kubernetes.RereadEvery(-1)),
		"has a client and no address": with(kubernetes.APIServer("", new(http.Client))),
		"without credentials":         with(kubernetes.APIServer("https://u:hunter2@127.0.0.1", nil)),
	} {
		_, _, err := firstList(t, b)
		require.ErrorIs(t, err, discovery.ErrMisconfigured, want)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAPodWithoutAToken(t *testing.T) {
	host, port, _ := net.SplitHostPort(testbed.StartSilent(t).HostPort())
	dir := accountDir(t, testbed.NewCA(t), "ns", "")
	b := kubernetes.New("", "nats", kubernetes.InPod(map[string]string{"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}, dir))
	_, _, err := firstList(t, b)
	require.ErrorContains(t, err, "must hold one word")
	require.NoError(t, os.Remove(filepath.Join(dir, "token")))
	_, _, err = firstList(t, b)
	require.ErrorContains(t, err, "automountServiceAccountToken")
}
