package doctor

import (
	"crypto/rand"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
)

// role is what the doctor connects as: a client, or a leaf node.
type role struct {
	leaf    bool
	cluster string // the leaf node's own
}

// hello returns the doctor's CONNECT. Its name shows in the server's log.
func (r role) hello() dial.Hello {
	if r.leaf {
		return leafHello{cluster: r.cluster}
	}
	return proto.Client{Name: "natscout doctor"}
}

// port names the port that the role needs.
func (r role) port() string {
	if r.leaf {
		return "leaf node port"
	}
	return "client port"
}

// portFix is the fix for a port of another kind.
func (r role) portFix() string {
	if r.leaf {
		return `Use the leaf node port: "port" in the hub's "leafnodes" block, usually 7422.`
	}
	return `Use the client port: "port" in the server's configuration, 4222 by default.`
}

// advertiseFix is the fix for an announced address that cannot be reached.
func (r role) advertiseFix() string {
	if r.leaf {
		return `Set "advertise" in that hub's "leafnodes" or "websocket" block to an address that leaf nodes can reach, or "no_advertise" in the "leafnodes" blocks.`
	}
	return `Set "client_advertise" on that server ("advertise" in its "websocket" block) to an address that clients can reach, or "no_advertise" in the "cluster" blocks.`
}

// advertiseKey names the key that sets the address which a server announces.
func (r role) advertiseKey() string {
	if r.leaf {
		return `"advertise" in "leafnodes"`
	}
	return `"client_advertise"`
}

// gossipIgnored explains a WebSocket whose server does not announce its address.
func (r role) gossipIgnored() Finding {
	if r.leaf {
		return finding(Note, GossipIgnored,
			"It does not announce this address. Leaf nodes ignore the hubs that it announces, and they were not tried.", "List every hub in a source.")
	}
	return finding(Note, GossipIgnored,
		"It does not announce this address, so it is taken to be behind a reverse proxy. Clients ignore the servers that it announces, and they were not tried.",
		`Nothing, behind a proxy. Otherwise set "advertise" in the server's "websocket" block.`)
}

// leafHello is the CONNECT of a leaf node that has no interest in any subject.
// A hub finds a loop by the $LDS subscription that a leaf node sends, so a link
// without one does not disturb a running leaf node of the same account.
type leafHello struct{ cluster string }

// Connect implements [dial.Hello]. Each login has a name of its own, because a
// hub drops the link that it has from a server of the same name.
func (h leafHello) Connect(_ proto.Info, _ bool, creds proto.Credentials) ([]byte, error) {
	arg, err := json.Marshal(struct {
		proto.Credentials
		Name    string `json:"name"`
		Version string `json:"version"`           // for the hub's min_version
		Cluster string `json:"cluster,omitempty"` // a hub refuses the name of its own
	}{creds, "natscout-doctor-" + rand.Text(), server.VERSION, h.cluster})
	return fmt.Appendf(nil, "CONNECT %s\r\n", arg), err
}
