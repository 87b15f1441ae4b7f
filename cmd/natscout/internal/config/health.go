package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/health"
)

var healthChecks = map[string]func() health.Check{"majority": health.Majority, "jetstream": health.JetStream}

// HealthChecks are the names that [AddHealth] takes.
var HealthChecks = slices.Sorted(maps.Keys(healthChecks))

// AddHealth gives cfg the check with one of the names in [HealthChecks], in any
// letter case, and reports whether the name is valid. An empty name, or one that
// cfg has already, adds nothing.
func AddHealth(cfg *failover.Config, name string) (valid bool) {
	name = strings.ToLower(strings.TrimSpace(name))
	newCheck, known := healthChecks[name]
	if known && !slices.ContainsFunc(cfg.Health, func(c health.Check) bool { return c.Name == name }) {
		cfg.Health = append(cfg.Health, newCheck())
	}
	return known || name == ""
}

// health reads the name of a check, or a list of them.
func (d *decoder) health(cfg *failover.Config) func(*node) {
	return func(n *node) {
		for _, item := range n.items() {
			name, valid := item.value.(string)
			if valid {
				valid = AddHealth(cfg, name)
			}
			if !valid {
				d.invalid(item, "must be one of %s, or a list of them in [ ]", strings.Join(HealthChecks, ", "))
			}
		}
	}
}

// clientsOnly reads a key that has no effect on a leaf node's link.
func (d *decoder) clientsOnly(n *node) {
	d.invalid(n, "is for a relay of clients: a leaf node's link carries no health checks")
}
