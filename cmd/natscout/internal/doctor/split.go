package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/internal/switchover"
	"github.com/natscout/natscout/internal/text"
)

// reachSubject gets an ordinary user a reply from each server that its own can reach.
const reachSubject = "$SYS.REQ.ACCOUNT.PING.STATZ"

// reach is one server's answer to which members of its cluster it reaches.
type reach struct {
	id, cluster, label string
	missing            []string // the IDs of the members that did not reply
	err                error    // why nothing can be concluded
}

// clusterMembers returns the IDs of the servers that have accepted the login, by cluster.
func clusterMembers(visits []*visit) map[string][]string {
	members := map[string][]string{}
	for _, v := range visits {
		if !v.loggedIn() {
			continue
		}
		if info, _ := v.link.Info(); info.Cluster != "" && !slices.Contains(members[info.Cluster], info.ID) {
			members[info.Cluster] = append(members[info.Cluster], info.ID)
		}
	}
	return members
}

// askReach gives a silent member a second chance, so that a pause is not taken for a split.
func askReach(ctx context.Context, stream *switchover.Conn, server health.Server, members []string) *reach {
	r := &reach{id: server.ID, cluster: server.Cluster, missing: append(slices.Clone(members), server.ID)}
	for try := 0; try < 2 && len(r.missing) > 0 && r.err == nil; try++ {
		patient, cancel := stream.WithPatience(ctx, answerPatience)
		r.err = r.collect(patient, server)
		cancel()
	}
	return r
}

// collect makes one request, and takes the servers that reply out of r.missing.
func (r *reach) collect(ctx context.Context, server health.Server) error {
	for reply, err := range server.Replies(ctx, reachSubject, []byte(`{"include_unused":true}`)) {
		if err != nil && !errors.Is(err, nats.ErrTimeout) {
			return err
		}
		var from struct{ Server struct{ ID string } }
		if json.Unmarshal(reply, &from) == nil {
			r.missing = slices.DeleteFunc(r.missing, func(id string) bool { return id == from.Server.ID })
		}
		if len(r.missing) == 0 {
			return nil
		}
	}
	if slices.Contains(r.missing, r.id) {
		return errors.New("the server does not answer requests for account statistics")
	}
	return nil
}

// findSplits compares the answers, and sets CannotReach in servers, which are in the order
// of visits. A member's silence counts only if it has answered the same request itself.
func findSplits(visits []*visit, servers []Server) Findings {
	findings := Findings{}
	answered := map[string]*visit{} // by server ID
	var unasked []*visit
	for _, v := range slices.Backward(visits) { // A server's first address names it.
		switch {
		case v.reach == nil:
		case v.reach.err == nil:
			answered[v.reach.id] = v
		default:
			unasked = slices.Insert(unasked, 0, v)
		}
	}

	sides := map[string][]side{} // by cluster
	for i, v := range visits {
		if v.reach == nil || v.reach.err != nil {
			continue
		}
		var lost []string
		for _, id := range v.reach.missing {
			if peer := answered[id]; peer != nil && peer.reach.cluster == v.reach.cluster {
				lost = append(lost, peer.reach.label)
				servers[i].CannotReach = append(servers[i].CannotReach, peer.String())
			}
		}
		if len(lost) > 0 && answered[v.reach.id] == v {
			sides[v.reach.cluster] = join(sides[v.reach.cluster], v.reach.label, lost)
		}
	}
	for _, cluster := range slices.Sorted(maps.Keys(sides)) {
		findings = append(findings, splitFinding(cluster, sides[cluster]))
	}
	if len(unasked) > 0 {
		findings = append(findings, unaskedFinding(unasked))
	}
	return findings
}

// side is the servers that cannot reach the same others. Both are given by their labels.
type side struct{ servers, lost []string }

func join(sides []side, server string, lost []string) []side {
	i := slices.IndexFunc(sides, func(s side) bool { return slices.Equal(s.lost, lost) })
	if i < 0 {
		return append(sides, side{[]string{server}, lost})
	}
	sides[i].servers = append(sides[i].servers, server)
	return sides
}

// splitFinding names first the side that has lost the most, which is the one to look at.
func splitFinding(cluster string, sides []side) Finding {
	slices.SortStableFunc(sides, func(a, b side) int { return cmp.Compare(len(b.lost), len(a.lost)) })
	var parts []string
	for _, s := range sides[:min(len(sides), 4)] {
		parts = append(parts, some(s.servers)+" cannot reach "+some(s.lost))
	}
	return finding(Warning, SplitCluster,
		fmt.Sprintf(`The cluster "%s" is split: %s. Clients on one side miss the messages of another.`, text.Excerpt(cluster), strings.Join(parts, "; ")),
		"Check the routes of "+some(sides[0].servers)+`: "routes" in the "cluster" block, the network to the other servers' route ports, and /routez. `+
			"If these are separate clusters, give each its own name.")
}

func unaskedFinding(unasked []*visit) Finding {
	var urls []string
	for _, v := range unasked {
		urls = append(urls, v.String())
	}
	return finding(Note, SplitUnchecked,
		fmt.Sprintf("A split cluster could go unnoticed, because it is not known which peers these servers reach: %s. For the first, %s.", some(urls), unasked[0].reach.err),
		allowAdvice(reachSubject))
}
