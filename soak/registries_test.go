package soak

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

// registries is an etcd and a Consul that hold the same lists. The fleet reads
// them through proxies, and the test writes to them directly.
type registries struct {
	t                    *testing.T
	etcd                 *etcdbed.Etcd
	consul               *consulbed.Agent
	etcdDoor, consulDoor *testbed.Proxy
	etcdClient           *clientv3.Client
	consulClient         *api.Client
}

func startRegistries(t *testing.T) *registries {
	r := &registries{t: t, etcd: etcdbed.Start(t), consul: consulbed.Start(t)}
	r.etcdDoor, r.consulDoor = testbed.StartProxy(t, r.etcd.Endpoint()), testbed.StartProxy(t, r.consul.Addr())
	r.etcdClient = etcdbed.Connect(t, clientv3.Config{Endpoints: []string{r.etcdDoor.HostPort()}})
	r.consulClient = r.consul.NewClient(r.consulDoor.HostPort(), "")
	return r
}

func (r *registries) fromEtcd(name listing) discovery.Backend {
	return etcd.New(r.etcdClient, "/"+string(name), etcd.RereadEvery(time.Second), etcd.RequestTimeout(timeout))
}

func (r *registries) fromConsul(name listing) discovery.Backend {
	return consul.New(r.consulClient, string(name), consul.RereadEvery(time.Second), consul.RequestTimeout(timeout))
}

// set makes both registries hold the lists.
func (r *registries) set(lists map[listing][]discovery.Server) {
	for name, list := range lists {
		for _, s := range list {
			record, err := discovery.MarshalRecord(s)
			require.NoError(r.t, err)
			r.etcd.Put(etcdKey(name, s), string(record))
		}
		r.consul.Set(string(name), list)
	}
}

// etcdKey goes by a node's name, so that its next address replaces the last.
func etcdKey(name listing, s discovery.Server) string { return fmt.Sprintf("/%s/%s", name, s.Name) }

// dropFirst removes a list's first record, and returns the rest.
func (r *registries) dropFirst(name listing, list []discovery.Server) []discovery.Server {
	r.etcd.Delete(etcdKey(name, list[0]))
	r.consul.Set(string(name), list[1:])
	return list[1:]
}

// empty makes every list empty at a stroke.
func (r *registries) empty() (end func()) {
	_, err := r.etcd.Client().Delete(r.t.Context(), "/", clientv3.WithPrefix())
	require.NoError(r.t, err)
	agent := r.consul.Client().Agent()
	require.NoError(r.t, agent.EnableNodeMaintenance(""))
	return func() { require.NoError(r.t, agent.DisableNodeMaintenance()) }
}
