package consulbed_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAgent(t *testing.T) {
	a := consulbed.Start(t, consulbed.ACLs(), consulbed.MutualTLS(testbed.NewCA(t)))
	ports := func(service string) (ports []int) {
		entries, _, err := a.Client().Health().Service(service, "", true, nil)
		require.NoError(t, err)
		for _, e := range entries {
			ports = append(ports, e.Service.Port)
		}
		return ports
	}

	a.Set("other", []discovery.Server{{URL: "127.0.0.1:1"}})
	a.Set("nats", []discovery.Server{{URL: "127.0.0.1:1"}, {URL: "ws://127.0.0.1:2/a"}})
	require.ElementsMatch(t, []int{1, 2}, ports("nats"))
	a.Set("nats", []discovery.Server{{URL: "127.0.0.1:3"}})
	require.Equal(t, []int{3}, ports("nats"))
	require.Equal(t, []int{1}, ports("other"))

	a.Stop()
	_, err := a.Client().Status().Leader()
	require.Error(t, err)
	a.Restart()
	require.Empty(t, ports("nats"))
}
