package consul_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/internal/testbed"
)

const oneEntry = `[{"Node": {"Address": "127.0.0.1"}, "Service": {"Port": 4222}}]`

func TestNewerFields(t *testing.T) {
	queries := make(chan url.Values, 1)
	client := fake(t, func(w http.ResponseWriter, r *http.Request) {
		queries <- r.URL.Query()
		fmt.Fprint(w, `[null, {},
			{"Node": {"Address": "127.0.0.1", "Locality": {"Zone": "node"}}, "Service": {"ID": "a", "Ports": [{"Port": 8}, {"Port": 1, "Default": true}]}},
			{"Node": {"Address": "127.0.0.2", "Locality": {"Zone": "node"}}, "Service": {"ID": "b", "Locality": {"Zone": "own"}}},
			{"Node": {"Address": "127.0.0.3"}, "Service": {"ID": "c", "Locality": {"Zone": "own"}, "Meta": {"nats_zone": "meta"}}},
			{"Node": {"Address": "127.0.0.4"}, "Service": {"ID": "d", "SocketPath": "/nats.sock"}}]`)
	})
	l := mustFirst(t, consul.New(client, "nats", consul.Namespace("n"), consul.Partition("p"), consul.AllowStale(time.Second)))
	assert.Equal(t, []discovery.Server{
		{URL: "nats://127.0.0.1:1", Zone: "node"},
		{URL: "nats://127.0.0.2:4222", Zone: "own"},
		{URL: "nats://127.0.0.3:4222", Zone: "meta"},
	}, l.servers)
	assert.Len(t, l.warnings, 3)
	assert.Equal(t, url.Values{"ns": {"n"}, "partition": {"p"}, "stale": {""}, "wait": {"10000ms"}}, testbed.Receive(t, queries))
}

func TestDoubtfulAnswers(t *testing.T) {
	for name, c := range map[string]struct{ header, value, body, warning, failure string }{
		"all filtered":  {"X-Consul-Results-Filtered-By-ACLs", "true", "[]", "", "ACLs hide every instance"},
		"some filtered": {"X-Consul-Results-Filtered-By-ACLs", "true", oneEntry, "ACLs hide some", ""},
		"empty, deny":   {"X-Consul-Default-ACL-Policy", "deny", "[]", "or ACLs hide them", ""},
		"empty, allow":  {"X-Consul-Default-ACL-Policy", "allow", "[]", "", ""},
		"fresh enough":  {"X-Consul-LastContact", "1000", oneEntry, "", ""},
		"too stale":     {"X-Consul-LastContact", "1001", oneEntry, "", "1.001s ago"},
		"election":      {"X-Consul-KnownLeader", "false", oneEntry, "", ""},
		"new server":    {"X-Consul-KnownLeader", "false", "[]", "", "no leader"},
		"too long":      {"X-Consul-Index", "1", "[" + strings.Repeat("null,", discovery.MaxServers) + "null]", "", "over the limit of 100000"},
	} {
		t.Run(name, func(t *testing.T) {
			l, err := first(t, consul.New(fake(t, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set(c.header, c.value)
				fmt.Fprint(w, c.body)
			}), "nats", consul.AllowStale(time.Second)))
			if c.failure != "" {
				require.ErrorContains(t, err, c.failure)
				return
			}
			require.NoError(t, err)
			if c.warning == "" {
				assert.Empty(t, l.warnings)
			} else {
				assert.Contains(t, fmt.Sprint(l.warnings), c.warning)
			}
		})
	}
}

func TestErrorPagesAreMadeSafe(t *testing.T) {
	client := fake(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "slow down,\x1b[2J\n"+r.Header.Get("X-Consul-Token")+strings.Repeat(".", 5000), http.StatusTooManyRequests)
	})
	_, watchErr := first(t, consul.New(client, "nats"))
	registerErr := start(t, client, discovery.Registration{Server: one[0]}).await(discovery.StateUnknown)

	for _, err := range []error{watchErr, registerErr} {
		var status api.StatusError
		require.ErrorAs(t, err, &status)
		assert.Equal(t, http.StatusTooManyRequests, status.Code)
		require.NotErrorIs(t, err, discovery.ErrMisconfigured)
		assert.Contains(t, err.Error(), "slow down")
		assert.NotRegexp(t, fakeToken+"|[[:cntrl:]]", err.Error()+status.Body)
		assert.Less(t, len(err.Error()), 400)
	}
}

// indexes answers each query at once with the next of its values, and notes the
// index that was asked for, and when.
type indexes struct {
	values []string
	began  time.Time
	asked  []string
}

func (x *indexes) RoundTrip(r *http.Request) (*http.Response, error) {
	if len(x.asked) == len(x.values) {
		return nil, io.EOF
	}
	w := httptest.NewRecorder()
	w.Header().Set("X-Consul-Index", x.values[len(x.asked)])
	w.Header().Set("X-Consul-LastContact", "0")
	fmt.Fprint(w, oneEntry)
	x.asked = append(x.asked, fmt.Sprint(r.URL.Query().Get("index"), "@", time.Since(x.began)))
	return w.Result(), nil
}

func TestIndexAndPace(t *testing.T) {
	for name, c := range map[string]struct{ values, want string }{
		"changes are read at once": {"5 6 7", "@0s 5@0s 6@0s"},
		"a lower index resets":     {"9 3 3 4", "@0s 9@0s @0s 3@0s"},
		"no news is read slowly":   {"5 5 5 5", "@0s 5@0s 5@1s 5@2s"},
		"index 0 does not spin":    {"0 0 0", "@0s 1@0s 1@1s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				x := &indexes{values: strings.Fields(c.values), began: time.Now()}
				client, err := api.NewClient(&api.Config{HttpClient: &http.Client{Transport: x}})
				require.NoError(t, err)
				require.ErrorIs(t, consul.New(client, "nats").Watch(t.Context(), func([]discovery.Server) {}), io.EOF)
				assert.Equal(t, strings.Fields(c.want), x.asked)
			})
		})
	}
}

// burst is a service that changes once a millisecond, for a second.
type burst struct {
	began time.Time
	reads int
	index int64
}

func (b *burst) RoundTrip(*http.Request) (*http.Response, error) {
	if b.index == 1000 {
		return nil, io.EOF
	}
	time.Sleep(time.Until(b.began.Add(time.Duration(b.index+1) * time.Millisecond)))
	b.reads, b.index = b.reads+1, min(time.Since(b.began).Milliseconds(), 1000)
	w := httptest.NewRecorder()
	w.Header().Set("X-Consul-Index", fmt.Sprint(b.index))
	w.Header().Set("X-Consul-LastContact", "0")
	fmt.Fprintf(w, `[{"Node": {"Address": "127.0.0.1"}, "Service": {"Port": %d}}]`, b.index)
	return w.Result(), nil
}

// A real agent takes in changes too slowly to outrun the pacing for certain.
func TestBurstCostsBoundedReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &burst{began: time.Now()}
		client, err := api.NewClient(&api.Config{HttpClient: &http.Client{Transport: b}})
		require.NoError(t, err)
		var last []discovery.Server
		require.ErrorIs(t, consul.New(client, "nats").Watch(t.Context(), func(l []discovery.Server) { last = l }), io.EOF)
		assert.Equal(t, []discovery.Server{{URL: "nats://127.0.0.1:1000"}}, last)
		assert.Equal(t, 16+1000/25, b.reads)
	})
}
