package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// heardWithin is three of Raft's heartbeats. A leader goes on calling a replica of an idle
// group current for longer than that after it has fallen silent.
const heardWithin = 3 * time.Second

// view is what one server says of its own replica.
type view struct {
	clusterInfo
	position   uint64 // It is the last sequence that a stream has stored, or a consumer delivered.
	shortLived bool
}

// groupsFrom joins the reports of the servers, which are by name. The groups of a
// reading just before may be given as earlier.
func groupsFrom(reports map[string]jsz, earlier []Group) []Group {
	views := map[GroupID]map[string]view{}
	add := func(id GroupID, server string, v view) {
		if views[id] == nil {
			views[id] = map[string]view{}
		}
		switch {
		case len(v.Replicas) > 0:
		case v.Size <= 1: // What is not replicated may come with no word of a group.
			v.Leader = cmp.Or(v.Leader, server)
		case v.Leader == server: // A replica whose Raft node has not started says that it leads, and has no others.
			v.Leader = ""
		}
		views[id][server] = v
	}
	for server, report := range reports {
		if report.Meta != nil {
			add(GroupID{Kind: KindMeta}, server, view{clusterInfo: *report.Meta})
		}
		for _, account := range report.Accounts {
			for _, s := range account.Streams {
				s.Cluster.Size = s.Config.Replicas
				add(GroupID{KindStream, account.ID, s.Name, ""}, server, view{clusterInfo: s.Cluster, position: s.State.LastSeq})
				for _, c := range s.Consumers {
					if c.Config.Durable != "" {
						c.Cluster.Size = min(cmp.Or(c.Config.Replicas, s.Config.Replicas), s.Config.Replicas)
					}
					add(GroupID{KindConsumer, account.ID, s.Name, c.Name}, server, view{c.Cluster, c.Delivered.ConsumerSeq, c.Config.Durable == ""})
				}
			}
		}
	}

	before := make(map[GroupID]Group, len(earlier))
	for _, g := range earlier {
		before[g.GroupID] = g
	}
	groups := make([]Group, 0, len(views))
	for id, byServer := range views {
		groups = append(groups, groupFrom(id, byServer, before[id]))
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(a.Account, b.Account), cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Consumer, b.Consumer))
	})
	return groups
}

// groupFrom joins the views of one group, which are by server.
func groupFrom(id GroupID, views map[string]view, earlier Group) Group {
	g := Group{GroupID: id}
	// Of two servers that claim to lead, the one with more followers does.
	votes := map[string]int{}
	for _, v := range views {
		votes[v.Leader]++
	}
	for _, server := range slices.Sorted(maps.Keys(views)) {
		if views[server].Leader == server && (g.Leader == "" || votes[server] > votes[g.Leader]) {
			g.Leader = server
		}
		g.ShortLived = views[server].shortLived
	}

	replicas := map[string]Replica{}
	if leader, led := views[g.Leader]; led {
		g.Size, g.position = leader.Size, leader.position
		replicas[g.Leader] = Replica{Server: g.Leader, Current: true}
		for _, peer := range leader.Replicas {
			if peer.Name != g.Leader {
				replicas[peer.Name] = g.follower(peer, views[peer.Name], earlier)
			}
		}
	} else {
		for server, v := range views {
			g.Size = max(g.Size, v.Size)
			replicas[server] = Replica{Server: server}
			for _, peer := range v.Replicas {
				replicas[peer.Name] = Replica{Server: peer.Name}
			}
		}
	}
	g.Replicas = slices.SortedFunc(maps.Values(replicas), func(a, b Replica) int { return cmp.Compare(a.Server, b.Server) })
	g.Moving = g.Kind != KindMeta && !g.ShortLived && g.Size == 1 && (len(g.Replicas) > 1 || views[g.Leader].Desired != nil)
	g.Size = max(g.Size, len(g.Replicas))
	return g
}

// follower judges a replica by the leader's word and by its own, which is the zero view
// if its server does not answer or does not hold it.
func (g Group) follower(peer peerInfo, own view, earlier Group) Replica {
	r := Replica{Server: peer.Name, Lag: peer.Lag}
	if own.Leader != g.Leader || peer.Offline || peer.Active >= heardWithin {
		return r
	}
	// The leader knows only Raft's log, which a replica keeps up with while it is still
	// fetching the stream's older messages.
	if g.Kind == KindStream && own.position < g.position {
		r.Lag = max(r.Lag, g.position-own.position)
	}
	// In a busy group somebody always lacks the latest entries. It is enough for a replica
	// to have been current a moment ago, or to have what the leader had then.
	was, _ := earlier.Replica(peer.Name)
	keepsUp := earlier.Leader == g.Leader && g.position > earlier.position && own.position >= earlier.position
	if peer.Current && r.Lag == 0 || was.Current || keepsUp {
		return Replica{Server: peer.Name, Current: true}
	}
	return r
}
