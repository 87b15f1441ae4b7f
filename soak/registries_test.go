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

func (r *registries) fromEtcd(over transport) discovery.Backend {
	return etcd.New(r.etcdClient, "/"+string(over), etcd.RereadEvery(time.Second), etcd.RequestTimeout(timeout))
}

func (r *registries) fromConsul(over transport) discovery.Backend {
	return consul.New(r.consulClient, string(over), consul.RereadEvery(time.Second), consul.RequestTimeout(timeout))
}

// set writes the lists, which never get shorter.
func (r *registries) set(lists map[transport][]discovery.Server) {
	for _, over := range transports {
		for i, s := range lists[over] {
			record, err := discovery.MarshalRecord(s)
			require.NoError(r.t, err)
			r.etcd.Put(fmt.Sprintf("/%s/%d", over, i), string(record))
		}
		r.consul.Set(string(over), lists[over])
	}
}

// empty makes every list empty at a stroke. Were the records to go one by one,
// a client's last resort would be only the last of them.
func (r *registries) empty() (end func()) {
	_, err := r.etcd.Client().Delete(r.t.Context(), "/", clientv3.WithPrefix())
	require.NoError(r.t, err)
	agent := r.consul.Client().Agent()
	require.NoError(r.t, agent.EnableNodeMaintenance(""))
	return func() { require.NoError(r.t, agent.DisableNodeMaintenance()) }
}
