package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"
)

// pingEvery is when the ping is repeated, since it does not cross a route that has only just opened.
const pingEvery = 500 * time.Millisecond

// statsz is a server's answer to the ping that all servers get.
type statsz struct {
	Server struct {
		Name    string   `json:"name"`
		ID      string   `json:"id"`
		Cluster string   `json:"cluster"`
		Version string   `json:"ver"`
		Tags    []string `json:"tags"`
	} `json:"server"`
	Stats struct {
		Active    int     `json:"active_servers"`
		Routes    []named `json:"routes"`
		Gateways  []named `json:"gateways"`
		JetStream struct {
			Meta clusterInfo `json:"meta"`
		} `json:"jetstream"`
	} `json:"statsz"`
}

type named struct {
	Name string `json:"name"`
}

// members is who belongs to the cluster, by the answers so far.
type members struct {
	answered []statsz
	silent   []string // It names the servers that a route or the meta group leads to.
	// lameDucks names those of silent that have a route, but that their peers have stopped counting.
	// An old server tells them of its lame duck mode, and then answers nobody.
	lameDucks []string
	complete  bool // Each server that is mentioned by name, and seems to be up, has answered.
	counted   bool // As many have answered as the servers count, which for a while includes one that has crashed.
}

// ping asks all servers to answer. It waits for the timeout only if one is silent that should answer.
func (c *Client) ping(ctx context.Context) (members, error) {
	sub, err := c.conn.SubscribeSync(c.conn.NewInbox())
	if err != nil {
		return members{}, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only if the connection is closed.

	answers := map[string]statsz{}
	var m members
	for deadline := time.Now().Add(c.timeout); time.Now().Before(deadline); {
		if err := c.conn.PublishRequest("$SYS.REQ.SERVER.PING", sub.Subject, nil); err != nil {
			return members{}, err
		}
		wait, cancel := context.WithTimeout(ctx, pingEvery)
		for msg, err := sub.NextMsgWithContext(wait); err == nil; msg, err = sub.NextMsgWithContext(wait) {
			var answer statsz
			if err := json.Unmarshal(msg.Data, &answer); err != nil {
				continue // Any user of the system account can subscribe to the ping, and answer it.
			}
			answers[answer.Server.ID] = answer
			m = membersFrom(c.conn.ConnectedServerId(), slices.Collect(maps.Values(answers)))
			// A name that has answered may be that of a second server too.
			if m.complete && m.counted {
				break
			}
		}
		cancel()
		// A server that has only just joined is not counted either, so it has had this round to answer.
		if m.complete || len(m.lameDucks) > 0 || ctx.Err() != nil {
			return m, ctx.Err()
		}
	}
	if len(m.answered) == 0 {
		return members{}, fmt.Errorf("no server has answered within %s", c.timeout)
	}
	return m, nil
}

// membersFrom follows routes, gateways and the meta group from the server with the ID
// first. That leaves out a leaf node that merely shares the system account, which
// would be there or not according to how fast it answers.
func membersFrom(first string, answers []statsz) members {
	var m members
	awaited := map[string]bool{} // It has each name that a member mentions, and whether that server seems to be up.
	clusters, routed := map[string]bool{}, map[string]bool{}
	active := 0
	rest := slices.Clone(answers)
	for {
		i := slices.IndexFunc(rest, func(a statsz) bool {
			_, mentioned := awaited[a.Server.Name]
			return a.Server.ID == first || mentioned || clusters[a.Server.Cluster]
		})
		if i < 0 {
			break
		}
		a := rest[i]
		rest = slices.Delete(rest, i, i+1)
		m.answered = append(m.answered, a)
		active = max(active, a.Stats.Active)
		for _, route := range a.Stats.Routes {
			awaited[route.Name], routed[route.Name] = true, true
		}
		for _, gateway := range a.Stats.Gateways {
			clusters[gateway.Name] = true
		}
		if meta := a.Stats.JetStream.Meta; meta.Leader == a.Server.Name {
			for _, peer := range meta.Replicas {
				awaited[peer.Name] = awaited[peer.Name] || !peer.Offline && peer.Active < heardWithin
			}
		}
	}

	delete(awaited, "") // A route has no name until its handshake is over.
	for _, a := range m.answered {
		delete(awaited, a.Server.Name)
		delete(clusters, a.Server.Cluster)
	}
	m.complete, m.counted = len(m.answered) > 0 && len(clusters) == 0, len(answers) >= active
	for name, up := range awaited {
		m.silent = append(m.silent, name)
		m.complete = m.complete && !up
		if routed[name] && m.counted && len(clusters) == 0 {
			m.lameDucks = append(m.lameDucks, name)
		}
	}
	return m
}
