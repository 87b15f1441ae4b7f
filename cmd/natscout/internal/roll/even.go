package roll

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/internal/clientmark"
)

const (
	// maxPasses bounds evening out. A client that is told to move picks its next server at random.
	maxPasses = 30
	// passTime is how long a pass waits for its clients, once all are told. It is several times
	// the default MoveWindow and the longest move.
	passTime = 15 * time.Second
)

// evenOut moves natscout's clients until no server is too full. The servers have all restarted
// by then, so only an interrupt is an error.
func (o *Operator) evenOut(parent context.Context) error {
	ctx, cancel := o.limit(parent)
	defer cancel()
	for pass, moves := 0, 0; ; pass++ {
		servers, clients, err := o.census(ctx)
		move := surplus(servers, clients)
		switch {
		case err != nil:
		case len(move) == 0:
			counts, text := tally(servers, clients)
			o.report(Event{Kind: Evened, Counts: counts, Message: fmt.Sprintf("natscout's clients: %s, after %s", text, count(moves, "move"))})
			return nil
		case pass == maxPasses:
			_, text := tally(servers, clients)
			err = fmt.Errorf("%s after %d passes, so they may prefer other servers than the sources say", text, pass)
		default:
			moves += len(move)
			err = o.pass(ctx, servers, move)
		}
		if parent.Err() != nil {
			return fmt.Errorf("the clients are not evened out: %w", cause(parent))
		}
		if err != nil {
			o.warnf("", "the clients are not evened out: %v", err)
			return nil
		}
	}
}

// census lists the servers, and the clients that natscout moves.
func (o *Operator) census(ctx context.Context) (servers []cluster.Server, clients []client, err error) {
	state, err := o.System.Read(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, s := range state.Servers {
		if !s.Answers() || s.Draining || s.LameDuck {
			return nil, nil, fmt.Errorf("%s is going or gone", s.Label())
		}
		conns, err := o.System.Connections(ctx, s.ID)
		if err != nil {
			return nil, nil, err
		}
		for _, conn := range conns {
			if conn.Movable {
				clients = append(clients, client{conn, s.Name, clientmark.ReadSpread(conn.Version)})
			}
		}
	}
	return state.Servers, clients, nil
}

// pass tells clients to move, and waits until they have. One in mid-move would count twice.
func (o *Operator) pass(ctx context.Context, servers []cluster.Server, move []client) error {
	told := map[string][]uint64{} // It has the clients by their server's ID.
	for _, s := range servers {
		var conns []cluster.Connection
		for _, c := range move {
			if c.server == s.Name {
				conns = append(conns, c.Connection)
			}
		}
		// A client may have closed meanwhile. If the request was lost, the next pass finds the client again.
		settled, _ := o.askFor(ctx, s.ID, tellVerb, conns)
		for _, conn := range settled {
			told[s.ID] = append(told[s.ID], conn.CID)
		}
	}

	ctx, cancel := context.WithTimeoutCause(ctx, passTime, fmt.Errorf("timed out after %s", passTime))
	defer cancel()
	return o.await(ctx, "", "some do not move", func() (string, error) {
		var left []cluster.Connection
		for serverID, ids := range told {
			conns, err := o.System.Connections(ctx, serverID)
			if err != nil {
				return "", err
			}
			left = append(left, slices.DeleteFunc(conns, func(c cluster.Connection) bool { return !slices.Contains(ids, c.CID) })...)
		}
		if len(left) == 0 {
			return "", nil
		}
		return "evening out waits for " + count(len(left), "client"), nil
	})
}

// tally counts the clients of each server.
func tally(servers []cluster.Server, clients []client) (counts map[string]int, text string) {
	counts = map[string]int{}
	for _, s := range servers {
		counts[s.Name] = 0
	}
	for _, c := range clients {
		counts[c.server]++
	}
	var parts []string
	for _, s := range servers {
		parts = append(parts, fmt.Sprintf("%d on %s", counts[s.Name], s.Name))
	}
	return counts, strings.Join(parts, ", ")
}
