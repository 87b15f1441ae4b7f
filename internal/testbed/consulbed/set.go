package consulbed

import (
	"maps"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
)

// Set makes the agent hold exactly these servers as instances of service, with
// no health checks. It adds before it removes.
func (a *Agent) Set(service string, servers []discovery.Server) {
	a.tb.Helper()
	agent := a.client.Agent()
	outdated, err := agent.Services()
	require.NoError(a.tb, err)
	for _, s := range servers {
		instance := a.instance(service, s)
		require.NoError(a.tb, agent.ServiceRegister(instance))
		delete(outdated, instance.ID)
	}
	for id, instance := range outdated {
		if instance.Service == service {
			require.NoError(a.tb, agent.ServiceDeregister(id))
		}
	}
}

// instance spells out the stored format by itself, so that a test notices when
// the backend departs from it.
func (a *Agent) instance(service string, s discovery.Server) *api.AgentServiceRegistration {
	a.tb.Helper()
	addr, err := address.Parse(s.URL)
	require.NoError(a.tb, err)
	number, err := strconv.Atoi(addr.Port)
	require.NoError(a.tb, err)

	meta := map[string]string{
		"nats_scheme":   addr.Scheme,
		"nats_path":     addr.Path,
		"nats_name":     s.Name,
		"nats_zone":     s.Zone,
		"nats_profile":  s.Profile,
		"nats_priority": strconv.Itoa(s.Priority),
		"nats_draining": strconv.FormatBool(s.Draining),
	}
	maps.Copy(meta, s.Labels)
	weight := max(s.Weight, 1)
	return &api.AgentServiceRegistration{
		ID:      service + "-" + strings.ReplaceAll(s.Key(), "/", "-"),
		Name:    service,
		Address: addr.Host,
		Port:    number,
		Meta:    meta,
		Weights: &api.AgentWeights{Passing: weight, Warning: weight},
	}
}
