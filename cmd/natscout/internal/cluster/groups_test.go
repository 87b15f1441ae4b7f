package cluster

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhenAReplicaIsCurrent(t *testing.T) {
	id := GroupID{KindStream, "A", "S", ""}
	follows := func(leader string, position uint64) view {
		return view{clusterInfo: clusterInfo{Leader: leader}, position: position}
	}
	earlier := func(position uint64, current bool) Group {
		return Group{Leader: "n1", position: position, Replicas: []Replica{{Server: "n2", Current: current}}}
	}
	// The leader has 100 messages.
	for name, tc := range map[string]struct {
		peer    peerInfo
		own     view
		earlier Group
		current bool
		lag     uint64
	}{
		"both agree":                    {peer: peerInfo{Current: true}, own: follows("n1", 100), current: true},
		"the leader says no":            {peer: peerInfo{Lag: 7}, own: follows("n1", 100), lag: 7},
		"it has the log but no message": {peer: peerInfo{Current: true}, own: follows("n1", 10), lag: 90},
		"it does not report the stream": {peer: peerInfo{Current: true}, earlier: earlier(100, true)},
		"it follows another":            {peer: peerInfo{Current: true}, own: follows("n3", 100)},
		"it is offline":                 {peer: peerInfo{Current: true, Offline: true}, own: follows("n1", 100)},
		"it has fallen silent":          {peer: peerInfo{Current: true, Active: heardWithin}, own: follows("n1", 100)},
		"it keeps up with a busy group": {peer: peerInfo{Lag: 2}, own: follows("n1", 95), earlier: earlier(80, false), current: true},
		"it trails a busy group":        {peer: peerInfo{Lag: 2}, own: follows("n1", 79), earlier: earlier(80, false), lag: 21},
		"it trails an idle group":       {peer: peerInfo{Lag: 2}, own: follows("n1", 100), earlier: earlier(100, false), lag: 2},
		"it was current a moment ago":   {peer: peerInfo{Lag: 2}, own: follows("n1", 100), earlier: earlier(100, true), current: true},
	} {
		t.Run(name, func(t *testing.T) {
			leader := follows("n1", 100)
			tc.peer.Name = "n2"
			leader.Replicas = []peerInfo{tc.peer}
			g := groupFrom(id, map[string]view{"n1": leader, "n2": tc.own}, tc.earlier)
			assert.Equal(t, []Replica{{"n1", true, 0}, {"n2", tc.current, tc.lag}}, g.Replicas)
		})
	}
}

func TestALeaderThatDoesNotAnswerLeadsNothing(t *testing.T) {
	info := clusterInfo{Leader: "n1", Size: 3, Replicas: []peerInfo{{Name: "n1", Current: true}}}
	g := groupFrom(GroupID{Kind: KindMeta}, map[string]view{"n2": {clusterInfo: info}}, Group{})
	assert.Equal(t, Group{GroupID: GroupID{Kind: KindMeta}, Size: 3, Replicas: []Replica{{Server: "n1"}, {Server: "n2"}}}, g)
}

// A server says so of each replica that it has read from its store, until it has started that one's Raft node.
func TestAReplicaThatTakesItselfForTheOnlyOneLeadsNothing(t *testing.T) {
	report := func(cluster string) (r jsz) {
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{"account_details": [{"id": "A", "stream_detail": [{
			"name": "S", "config": {"num_replicas": 3}, "cluster": %[1]s,
			"consumer_detail": [{"name": "C", "config": {"durable_name": "C"}, "cluster": %[1]s}]}]}]}`, cluster), &r))
		return r
	}
	state := State{Servers: servers(Server{Name: "n2", Problem: "gone"}), Groups: groupsFrom(map[string]jsz{
		"n1": report(`{"replicas": [{"name": "n2"}, {"name": "n3"}]}`), "n3": report(`{"leader": "n3"}`),
	}, nil)}
	assert.Equal(t, "stream A/S, consumer A/S/C", Names(state.MayGo("n1").NoQuorum))
	assert.Equal(t, "stream A/S, consumer A/S/C", Names(state.Behind("n3")))
}
