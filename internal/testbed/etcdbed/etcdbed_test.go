package etcdbed_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDataAndWatchesSurviveARestart(t *testing.T) {
	e := etcdbed.Start(t)
	e.Put("/kept", "1")
	e.Put("/dropped", "2")
	watch := e.Client().Watch(t.Context(), "/dropped", clientv3.WithCreatedNotify(), clientv3.WithFilterPut())
	require.True(t, testbed.Receive(t, watch).Created)

	e.Restart()
	e.Delete("/dropped")
	require.Len(t, testbed.Receive(t, watch).Events, 1)

	got, err := e.Client().Get(t.Context(), "/", clientv3.WithPrefix())
	require.NoError(t, err)
	require.Len(t, got.Kvs, 1)
	require.Equal(t, "1", string(got.Kvs[0].Value))
}
