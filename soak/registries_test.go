package soak

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/discovery/kubernetes"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
	"github.com/natscout/natscout/internal/testbed/kubebed"
)

// registries is an etcd, a Consul and a Kubernetes that hold the same lists. The
// fleet reads them through proxies, and the test writes to them directly.
type registries struct {
	t                    *testing.T
	etcd                 *etcdbed.Etcd
	consul               *consulbed.Agent
	etcdDoor, consulDoor *testbed.Proxy
	etcdClient           *clientv3.Client
	consulClient         *api.Client

	kubernetes     *kubebed.Cluster
	kubernetesDoor string
	namespace      *kubebed.Namespace
	records        sync.Map // the latest discovery.Server, by its slice's name

	written map[string]string // what etcd and Kubernetes hold, by etcd's key
}

func startRegistries(t *testing.T) *registries {
	r := &registries{t: t, written: map[string]string{}, etcd: etcdbed.Start(t), consul: consulbed.Start(t)}
	r.etcdDoor, r.consulDoor = testbed.StartProxy(t, r.etcd.Endpoint()), testbed.StartProxy(t, r.consul.Addr())
	r.etcdClient = etcdbed.Connect(t, clientv3.Config{Endpoints: []string{r.etcdDoor.HostPort()}})
	r.consulClient = r.consul.NewClient(r.consulDoor.HostPort(), "")
	r.kubernetes = kubebed.Start(t)
	r.kubernetesDoor, r.namespace = r.kubernetes.StartProxy(t), r.kubernetes.Namespace(t, "")
	return r
}

func (r *registries) fromEtcd(name listing) discovery.Backend {
	return etcd.New(r.etcdClient, "/"+string(name), etcd.RereadEvery(time.Second), etcd.RequestTimeout(timeout))
}

func (r *registries) fromConsul(name listing) discovery.Backend {
	return consul.New(r.consulClient, string(name), consul.RereadEvery(time.Second), consul.RequestTimeout(timeout))
}

// fromKubernetes has the pods, their ports and whether they drain from Kubernetes.
// It adds what a slice cannot hold: each one's scheme, profile and priority.
func (r *registries) fromKubernetes(name listing) discovery.Backend {
	pods := kubernetes.New(r.namespace.Name, string(name), kubernetes.APIServer("http://"+r.kubernetesDoor, nil),
		kubernetes.TLSName("127.0.0.1"), kubernetes.RereadEvery(5*time.Second))
	return discovery.Named(fmt.Sprint(pods), discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
		return pods.Watch(ctx, func(servers []discovery.Server) {
			for i, s := range servers {
				stored, _ := r.records.Load(sliceName(name, s))
				record := stored.(discovery.Server)
				scheme, _, _ := strings.Cut(record.URL, "://")
				servers[i].URL, servers[i].Profile, servers[i].Priority = scheme+"://"+s.Key(), record.Profile, record.Priority
			}
			update(servers)
		})
	}))
}

// putSlice gives each server a slice, since the pods of one slice share their port.
func (r *registries) putSlice(name listing, s discovery.Server) {
	u, err := url.Parse(s.URL)
	require.NoError(r.t, err)
	port, err := strconv.Atoi(u.Port())
	require.NoError(r.t, err)
	r.records.Store(sliceName(name, s), s)
	r.namespace.PutSlice(string(name), sliceName(name, s), map[string]int{"nats": port},
		kubebed.Endpoint{Address: "192.0.2.1", Pod: s.Name, Terminating: s.Draining}) // The door makes it 127.0.0.1.
}

func sliceName(name listing, s discovery.Server) string { return fmt.Sprint(name, "-", s.Name) }

// restartAPIServer kills n while the API server is down. The step's end shows that
// the clients follow their lists again.
func restartAPIServer(w *world, n *node) {
	w.registries.kubernetes.Stop()
	n.kill()
	w.requireService()
	w.servers.restart(n)
	w.registries.kubernetes.Restart()
}

// set makes every registry hold the lists.
func (r *registries) set(lists map[listing][]discovery.Server) {
	for name, list := range lists {
		for _, s := range list {
			record, err := discovery.MarshalRecord(s)
			require.NoError(r.t, err)
			if key := etcdKey(name, s); r.written[key] != string(record) {
				r.etcd.Put(key, string(record))
				r.putSlice(name, s)
				r.written[key] = string(record)
			}
		}
		r.consul.Set(string(name), list)
	}
}

// etcdKey goes by a node's name, so that its next address replaces the last.
func etcdKey(name listing, s discovery.Server) string { return fmt.Sprintf("/%s/%s", name, s.Name) }

// dropFirst removes a list's first record, and returns the rest.
func (r *registries) dropFirst(name listing, list []discovery.Server) []discovery.Server {
	r.etcd.Delete(etcdKey(name, list[0]))
	delete(r.written, etcdKey(name, list[0]))
	r.consul.Set(string(name), list[1:])
	r.namespace.DeleteSlice(sliceName(name, list[0]))
	return list[1:]
}

// empty makes every list empty at a stroke.
func (r *registries) empty() (end func()) {
	_, err := r.etcd.Client().Delete(r.t.Context(), "/", clientv3.WithPrefix())
	require.NoError(r.t, err)
	r.namespace.DeleteSlices()
	clear(r.written)
	agent := r.consul.Client().Agent()
	require.NoError(r.t, agent.EnableNodeMaintenance(""))
	return func() { require.NoError(r.t, agent.DisableNodeMaintenance()) }
}
