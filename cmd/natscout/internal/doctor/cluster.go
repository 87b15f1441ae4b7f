package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/natscout/natscout/failover"
)

// compareClusters points out servers between which messages may not flow. An
// INFO does not tell whether gateways or leaf nodes join them.
func compareClusters(servers []Server) Findings {
	clusters := map[string][]string{} // URLs by cluster name
	var alone []string
	seen := map[string]bool{}
	for _, s := range servers {
		if s.Info == nil || seen[s.Info.ID] || s.Failure != nil && s.Failure.Stage == failover.StageInfo {
			continue
		}
		seen[s.Info.ID] = true
		if s.Info.Cluster == "" {
			alone = append(alone, s.URL)
		} else {
			clusters[s.Info.Cluster] = append(clusters[s.Info.Cluster], s.URL)
		}
	}

	const unless = " Unless gateways or leaf nodes join them, clients on one miss the messages of another."
	findings := Findings{}
	if len(clusters) > 1 {
		var groups []string
		for _, name := range slices.Sorted(maps.Keys(clusters)) {
			groups = append(groups, fmt.Sprintf("%s (%s)", name, joinFew(clusters[name])))
		}
		findings = append(findings, finding(Warning, MixedClusters,
			fmt.Sprintf("The list holds servers of %d clusters: %s.", len(clusters), joinFew(groups))+unless,
			"If that is not meant, give each cluster its own service, tag or prefix."))
	}
	if len(alone) > 0 && len(seen) > 1 {
		findings = append(findings, finding(Note, Standalone,
			"The list holds several servers, and these are in no cluster: "+joinFew(alone)+"."+unless,
			`If that is not meant, give them a "cluster" block.`))
	}
	return findings
}

// joinFew joins the first few items.
func joinFew(items []string) string {
	const most = 4
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
}
