package roll

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/internal/text"
)

const (
	// leaveTime is how long a client of another library gets to leave by itself.
	leaveTime = time.Second
	// latecomerTime is how long a drain waits for clients that came after it began. Without a
	// mark in a registry, they may never stop coming.
	latecomerTime = 5 * time.Second
)

// The requests that make a server act on one client.
const (
	tellVerb = "LDM"
	kickVerb = "KICK"
)

// countdown follows the clients of a server that is being drained. It has no clock or I/O.
type countdown struct {
	kick  bool
	first map[uint64]bool      // It has the clients of the first look.
	told  map[uint64]time.Time // It says when each client was told to leave.
	// firstGone is when the last client of the first look stopped holding up the drain.
	firstGone time.Time
}

// look sorts the clients that a server has now. The drain is over when it awaits none.
func (c *countdown) look(conns []cluster.Connection, now time.Time) (tell, kick, awaited []cluster.Connection) {
	if c.first == nil {
		c.first, c.told = map[uint64]bool{}, map[uint64]time.Time{}
		for _, conn := range conns {
			c.first[conn.CID] = true
		}
	}
	for _, conn := range conns {
		switch at, told := c.told[conn.CID]; {
		case !told:
			tell = append(tell, conn)
		case conn.Movable || now.Sub(at) < leaveTime:
		case c.kick:
			kick = append(kick, conn)
		default:
			continue
		}
		awaited = append(awaited, conn)
	}

	if c.firstGone.IsZero() && !slices.ContainsFunc(awaited, func(conn cluster.Connection) bool { return c.first[conn.CID] }) {
		c.firstGone = now
	}
	if !c.firstGone.IsZero() && now.Sub(c.firstGone) >= latecomerTime {
		return nil, nil, nil
	}
	return tell, kick, awaited
}

// moveClients tells a server's clients to leave, and returns how many have.
func (o *Operator) moveClients(ctx context.Context, server cluster.Server) (gone int, err error) {
	c := countdown{kick: o.Kick}
	var conns []cluster.Connection
	err = o.await(ctx, server.Name, server.Name+" is not drained", func() (string, error) {
		var err error
		conns, err = o.System.Connections(ctx, server.ID)
		if err != nil {
			return "", err
		}
		tell, kick, awaited := c.look(conns, time.Now())
		if len(awaited) == 0 {
			return "", nil
		}
		told, tellErr := o.askFor(ctx, server.ID, tellVerb, firstBatch(o, tell))
		for _, conn := range told {
			c.told[conn.CID] = time.Now()
		}
		_, kickErr := o.askFor(ctx, server.ID, kickVerb, firstBatch(o, kick))
		left := fmt.Sprintf("%s still has %s: %s", server.Name, count(len(awaited), "client"), nameSome(awaited))
		if err := cmp.Or(tellErr, kickErr); err != nil {
			left += "; " + err.Error()
		}
		return left, nil
	})
	if err != nil {
		return 0, err
	}

	for _, conn := range conns {
		delete(c.first, conn.CID)
	}
	if len(conns) > 0 {
		o.report(Event{Kind: Staying, Server: server.Name, Clients: conns, Message: "leaves " + count(len(conns), "client") + " to lame duck mode"})
	}
	if server.LeafNodes > 0 {
		o.report(Event{Kind: Staying, Server: server.Name, Message: "leaves " + count(server.LeafNodes, "leaf node") + " to lame duck mode"})
	}
	return len(c.first), nil
}

// askFor sends a server one request for each of conns. It returns the clients that
// need not be asked for again, and one of the errors about the others.
func (o *Operator) askFor(ctx context.Context, serverID, verb string, conns []cluster.Connection) ([]cluster.Connection, error) {
	return askAtRate(ctx, o, conns, func(conn cluster.Connection) error {
		err := o.System.Ask(ctx, serverID, verb, map[string]uint64{"cid": conn.CID}, nil)
		if verb == tellVerb && !conn.Movable {
			return nil // The server refuses to tell a client that is too old to understand.
		}
		return err
	})
}

// nameSome names the first three clients. A line break in a name would otherwise begin a line of an error.
func nameSome(conns []cluster.Connection) string {
	const shown = 3
	var names []string
	for _, c := range conns[:min(shown, len(conns))] {
		name, language := text.Excerpt(cmp.Or(c.Name, "unnamed")), text.Excerpt(cmp.Or(c.Language, "unknown"))
		names = append(names, fmt.Sprintf("%s (%s, %s)", name, language, c.Address))
	}
	if len(conns) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(conns)-shown)
	}
	return strings.Join(names, ", ")
}
