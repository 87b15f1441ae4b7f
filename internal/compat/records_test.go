package compat

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

// registrations holds the flags of natscout register, by the service's name.
var registrations = map[string][]string{
	"plain":     {"--url", "10.0.0.1"},
	"ipv6":      {"--url", "tls://[2001:db8::1]:5222"},
	"websocket": {"--url", "wss://edge.example.com/nats/"},
	"draining":  {"--url", "nats://10.0.0.2:4222"},
	"full": {
		"--url", "tls://n1.example.com", "--name", "n1", "--zone", "zürich", "--priority=-2", "--weight", "3",
		"--profile", "p", "--label", "rack=7,8", "--label", "os=<linux>", "--id", "first", "--ttl", "30s",
	},
}

// register runs natscout register until the test ends, and returns the listing
// once the record is there. The command checks a server of the test's own, and
// never dials the URL that it lists.
func register(t *testing.T, name, source string) listing {
	s := testbed.StartServer(t, func(o *server.Options) { o.LameDuckGracePeriod = testbed.Patience })
	dir := t.TempDir()
	p := program.Start(t, natscout(t, dir, append([]string{"register", source, "--check-url", s.URL()}, registrations[name]...)...))
	testbed.Eventually(t, func() bool { return strings.Contains(p.Output(), " listed ") })
	if name == "draining" {
		s.LameDuck()
		testbed.Eventually(t, func() bool { return strings.Contains(p.Output(), " draining ") })
	}
	return list(t, dir, source)
}

type etcdRecord struct {
	Key, Value string
	TTL        int64
	Listing    listing
}

// Today's register must write what the release's did, so that the release's
// clients can read it, and today's list must read what the release's wrote.
func TestRegisterInEtcd(t *testing.T) {
	t.Parallel()
	etcd, got := etcdbed.Start(t), map[string]etcdRecord{}
	for name := range registrations {
		listed := register(t, name, "etcd://"+etcd.Endpoint()+"/"+name)
		stored, err := etcd.Client().Get(t.Context(), "/"+name, clientv3.WithPrefix())
		require.NoError(t, err)
		require.Len(t, stored.Kvs, 1)
		kv := stored.Kvs[0]
		lease, err := etcd.Client().TimeToLive(t.Context(), clientv3.LeaseID(kv.Lease))
		require.NoError(t, err)
		got[name] = etcdRecord{string(kv.Key), string(kv.Value), lease.GrantedTTL, listed}
	}
	compare(t, got, nil)

	for name, r := range recorded(t, got) {
		etcd.Put("/released"+r.Key, r.Value)
		assert.Equal(t, r.Listing, list(t, t.TempDir(), "etcd://"+etcd.Endpoint()+"/released/"+name), name)
	}
}

type consulRecord struct {
	Service api.AgentServiceRegistration
	Checks  []string
	Listing listing
}

// This is TestRegisterInEtcd for Consul.
func TestRegisterInConsul(t *testing.T) {
	t.Parallel()
	consul, got := consulbed.Start(t), map[string]consulRecord{}
	for name := range registrations {
		listed := register(t, name, "consul://"+consul.Addr()+"/"+name+"?tag=prod")
		stored, _, err := consul.Client().Health().Service(name, "", false, nil)
		require.NoError(t, err)
		require.Len(t, stored, 1)
		s := stored[0].Service
		r := consulRecord{Listing: listed, Service: api.AgentServiceRegistration{
			ID: s.ID, Name: s.Service, Tags: s.Tags, Address: s.Address, Port: s.Port, Meta: s.Meta, Weights: &s.Weights,
		}}
		if len(s.Meta) == 0 {
			r.Service.Meta = nil // as it comes back from JSON
		}
		for _, check := range stored[0].Checks {
			if check.ServiceID != "" {
				r.Checks = append(r.Checks, check.CheckID+" "+check.Type+" "+check.Status)
			}
		}
		got[name] = r
	}
	compare(t, got, nil)

	for name, r := range recorded(t, got) {
		r.Service.ID, r.Service.Name = "released-"+r.Service.ID, "released-"+name
		require.NoError(t, consul.Client().Agent().ServiceRegister(&r.Service))
		source := "consul://" + consul.Addr() + "/released-" + name + "?tag=prod"
		assert.Equal(t, r.Listing, list(t, t.TempDir(), source), name)
	}
}

// The records are those of the release's manual and tests.
func TestRecordsWrittenByHand(t *testing.T) {
	t.Parallel()
	etcd, dir, got := etcdbed.Start(t), t.TempDir(), map[string]listing{}
	for _, record := range []string{
		"A", "nats-1.example.com", "10.0.0.1:5222", "[2001:db8::1]:4222", "tls://10.0.0.1", "nats://10.0.0.1:4222",
		"ws://edge.example.com", "wss://edge.example.com/nats/", "\ufeffa:4222\r\n\r\n", "\ufeff\r\n{\r\n\"URL\": \"a\"\r\n}\r\n",
		`{"url": "tls://10.0.0.1:4222", "name": "n1", "zone": "eu-1a", "weight": 3, "labels": {"rack": "7"}}`,
		`{"url":"a","name":"n","zone":"zürich","priority":-1,"weight":2,"draining":true,"profile":"p","labels":{"k":"v"}}`,
		`{"url":"a","source":"x","Settings":{"TLSFirst":true,"Login":{"Token":"t"}},"new":1}`,
		`{"url":"10.0.0.1","zone":null,"labels":null}`,
		`{"url":"10.0.0.1","version":2,"ports":{"ws":8080}}`,
		`{"url":"10.0.0.1","Op":1,"Addr":["10.0.0.2"]}`,
		`{"Op": 0, "Addr": "10.0.0.1:4222", "Metadata": null}`,
		`{"Addr":"tls://10.0.0.1:4222","Metadata":"rack 7"}`,
		`{"Op":0,"Addr":"10.0.0.1:4222","Metadata":{"url":"10.0.0.2","weight":-1}}`,
		// The release refused these.
		" \n", `{}`, `{"url":"a"`, `{"url":"a"} x`, `{"url":"a","weight":"x"}`, `{"url":"a","weight":-1}`,
		`{"url":"a","name":"\u001b"}`, `{"Op":1,"Addr":"a:1"}`, `["a"]`, "a\nb", "nats://u:p@a", "http://a",
		// These are not the release's. They lie on both sides of the newer rules for records.
		`{"url":"a","port":5222}`, `{"url":"a:1","port":5222}`, `{"url":"a","port":"client"}`, `{"url":"a","port":false}`,
		`{"url":"a","port":-1}`, `{"url":"a","port":{"ws":80}}`, `{"url":"a","weight":"3"}`, "null", "server",
	} {
		etcd.Put("/nats/n1", record)
		got[record] = list(t, dir, "etcd://"+etcd.Endpoint()+"/nats")
	}
	compare(t, got, map[string]listing{
		`{"url":"a","port":5222}`:  {Servers: []string{"nats://a:5222"}},
		`{"url":"a","weight":"3"}`: {Servers: []string{"nats://a:4222 weight=3;"}},
		"null":                     {Exit: 1, Skipped: []string{"/nats/n1"}},
	})
}

// The first two services are those of the release's manual.
func TestConsulServicesWrittenByHand(t *testing.T) {
	t.Parallel()
	consul := consulbed.Start(t)
	for _, s := range []api.AgentServiceRegistration{
		{ID: "n1", Address: "10.0.0.1", Port: 4222},
		{ID: "n2", Address: "10.0.0.2", Port: 443, Meta: map[string]string{"nats_scheme": "wss", "nats_path": "/nats", "nats_priority": "1"}},
		{ID: "n3", Address: "10.0.0.3", Meta: map[string]string{"NATS_Scheme": "TLS", "nats_draining": "Yes", "nats_zone": "b", "rack": "7"}},
		{ID: "n4", Port: 5222, Weights: &api.AgentWeights{Passing: 5, Warning: 1}},
		{ID: "n5", Address: "10.0.0.5", Meta: map[string]string{"nats_priority": "high"}},
	} {
		s.Name, s.Tags = "nats", []string{"prod"}
		require.NoError(t, consul.Client().Agent().ServiceRegister(&s))
	}
	compare(t, map[string]listing{"nats": list(t, t.TempDir(), "consul://"+consul.Addr()+"/nats?tag=prod")}, nil)
}
