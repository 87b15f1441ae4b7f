package main

import (
	"context"
	"time"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
)

// The states of a server in a status report.
const (
	stateUp       = "up"
	stateDraining = "draining"
	stateLameDuck = "lame_duck"
	stateAway     = "away"
)

// statusReport and its parts are the JSON that status prints: fields may be added,
// but never changed.
type statusReport struct {
	Time       time.Time      `json:"time"`
	Safe       bool           `json:"safe"`
	MetaLeader string         `json:"meta_leader"`
	Streams    int            `json:"streams"`
	Consumers  int            `json:"consumers"`
	Servers    []serverStatus `json:"servers"`
	Warnings   []string       `json:"warnings"`
}

type serverStatus struct {
	Name      string          `json:"name"`
	State     string          `json:"state"`
	Error     string          `json:"error,omitempty"`
	ID        string          `json:"id"`
	Cluster   string          `json:"cluster"`
	URL       string          `json:"url"`
	Version   string          `json:"version"`
	Zone      string          `json:"zone"`
	Start     time.Time       `json:"start,omitzero"`
	Clients   int             `json:"clients"`
	Movable   int             `json:"movable_clients"`
	LeafNodes int             `json:"leaf_nodes"`
	Leaders   int             `json:"leaders"`
	Behind    []replicaBehind `json:"behind"`
	Verdict   verdictStatus   `json:"verdict"`

	behindNames string
}

type replicaBehind struct {
	Group cluster.GroupID `json:"group"`
	Lag   uint64          `json:"lag"`
}

type verdictStatus struct {
	Safe     bool              `json:"safe"`
	Reasons  []string          `json:"reasons"`
	NoQuorum []cluster.GroupID `json:"no_quorum"`
	Offline  []cluster.GroupID `json:"offline"`
}

func readStatusReport(ctx context.Context, login *systemLogin) (statusReport, error) {
	state, err := login.Read(ctx)
	if err != nil {
		return statusReport{}, err
	}
	report := newStatusReport(state, time.Now().UTC())
	for _, b := range login.Conn().Snapshot().Backends {
		if b.Err != nil {
			report.Warnings = append(report.Warnings, b.Name+": "+withoutAddress(b.Err.Error(), b.Name))
		}
	}
	return report, nil
}

func newStatusReport(state cluster.State, now time.Time) statusReport {
	report := statusReport{Time: now, Safe: true, Warnings: []string{}}
	var leaderless []cluster.Group
	for _, g := range state.Groups {
		switch g.Kind {
		case cluster.KindMeta:
			report.MetaLeader = g.Leader
		case cluster.KindStream:
			report.Streams++
		case cluster.KindConsumer:
			report.Consumers++
		}
		if g.Leader == "" && !g.ShortLived {
			leaderless = append(leaderless, g)
		}
	}
	if len(leaderless) > 0 {
		report.Warnings = append(report.Warnings, "no server leads "+cluster.Names(leaderless))
	}
	for _, server := range state.Servers {
		if server.StaleMark {
			report.Warnings = append(report.Warnings, server.Name+" has restarted since its drain, but clients avoid it until the next drain or roll, or natscout drain --cancel")
		}
		s := newServerStatus(state, server)
		report.Servers, report.Safe = append(report.Servers, s), report.Safe && s.Verdict.Safe
	}
	return report
}

func newServerStatus(state cluster.State, server cluster.Server) serverStatus {
	verdict, behind := state.MayGo(server.Label()), state.Behind(server.Name)
	s := serverStatus{
		Name: server.Name, State: stateUp, Error: server.Problem, ID: server.ID, Cluster: server.Cluster,
		URL: server.URL, Version: server.Version, Zone: server.Zone, Start: server.Start,
		Clients: server.Clients, Movable: server.Movable, LeafNodes: server.LeafNodes,
		Leaders: len(state.Led(server.Name)), Behind: []replicaBehind{}, behindNames: cluster.Names(behind),
		Verdict: verdictStatus{
			Safe: verdict.Safe(), Reasons: append([]string{}, verdict.Reasons()...),
			NoQuorum: groupIDs(verdict.NoQuorum), Offline: groupIDs(verdict.Offline),
		},
	}
	for _, g := range behind {
		replica, _ := g.Replica(server.Name)
		s.Behind = append(s.Behind, replicaBehind{g.GroupID, replica.Lag})
	}
	switch {
	case server.LameDuck:
		s.State = stateLameDuck
	case !server.Answers():
		s.State = stateAway
	case server.Draining:
		s.State = stateDraining
	}
	return s
}

func groupIDs(groups []cluster.Group) []cluster.GroupID {
	ids := make([]cluster.GroupID, len(groups))
	for i, g := range groups {
		ids[i] = g.GroupID
	}
	return ids
}
