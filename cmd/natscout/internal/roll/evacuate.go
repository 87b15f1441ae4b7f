package roll

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
)

// movesConsumers reports whether the servers can move a consumer without its stream, as they can from 2.15 on.
func movesConsumers(state cluster.State) bool {
	return !slices.ContainsFunc(state.Servers, func(s cluster.Server) bool {
		var major, minor int
		_, _ = fmt.Sscanf(s.Version, "%d.%d", &major, &minor) // One that cannot be read counts as old.
		return s.Answers() && slices.Compare([]int{major, minor}, []int{2, 15}) < 0
	})
}

// awaitMoves waits for the lone replicas that an earlier drain has left on their way to or from a
// server, or any server if the name is "". Until they have arrived, no verdict on them lasts.
func (o *Operator) awaitMoves(ctx context.Context, state cluster.State, server string) (cluster.State, error) {
	left := func(state cluster.State) string {
		isAway := func(r cluster.Replica) bool {
			s, _ := state.Server(r.Server)
			return !s.Answers()
		}
		moving := slices.DeleteFunc(slices.Clone(state.Groups), func(g cluster.Group) bool {
			_, held := g.Replica(server)
			// A move cannot end while one of its servers is away, and the verdict says so at once.
			return !g.Moving || server != "" && !held || slices.ContainsFunc(g.Replicas, isAway)
		})
		if len(moving) == 0 {
			return ""
		}
		return "the cluster is moving " + cluster.Names(moving)
	}
	if left(state) == "" {
		return state, nil
	}
	return o.awaitState(ctx, server, "an earlier move has not ended", left)
}

// evacuate moves the streams and consumers whose only replica is on a server. It asks
// for each, since $JS.API.SERVER.EVACUATE needs 2.15 and takes the replicated ones too.
func (o *Operator) evacuate(ctx context.Context, state cluster.State, server cluster.Server) error {
	conns, err := o.logIn(ctx)
	if err != nil {
		return err
	}
	defer conns.close()
	move := func(g cluster.Group) error {
		if g.Kind == cluster.KindStream {
			request, _ := json.Marshal(map[string]string{"server": server.Name, "cluster": server.Cluster}) // Strings always encode.
			return askJetStream(ctx, o.System.Conn().Conn, request, "ACCOUNT.STREAM.MOVE", g.Account, g.Stream)
		}
		request, _ := json.Marshal(map[string]string{"peer": server.Name})
		return askJetStream(ctx, conns[g.Account], request, "CONSUMER.PEER.EVACUATE", g.Stream, g.Consumer)
	}

	var moving []cluster.Group
	for _, g := range state.MayGo(server.Name).Offline {
		if !o.Accept.moves(g) {
			continue
		}
		o.awaitTurn(ctx)
		switch err := move(g); {
		case err == nil:
			moving = append(moving, g)
		case o.Accept.Downtime && ctx.Err() == nil:
			o.warnf(server.Name, "%s will pause, since it cannot be moved: %v", g, err)
		default:
			return fmt.Errorf("cannot move %s off %s (--allow-downtime accepts its pause): %w", g, server.Name, err)
		}
	}
	if len(moving) == 0 {
		return nil
	}

	err = o.await(ctx, server.Name, server.Name+" is not drained", func() (string, error) {
		state, err := o.System.Read(ctx)
		if err != nil {
			return "", err
		}
		if s, _ := state.Server(server.Name); !s.Answers() {
			return server.Name + " does not answer", nil
		}
		left := slices.DeleteFunc(state.Groups, func(g cluster.Group) bool {
			_, held := g.Replica(server.Name)
			moves := slices.ContainsFunc(moving, func(m cluster.Group) bool {
				return m.Account == g.Account && m.Stream == g.Stream && (m.Kind == cluster.KindStream || m.Consumer == g.Consumer)
			})
			return !moves || g.ShortLived || !held && g.Leader != ""
		})
		if len(left) == 0 {
			return "", nil
		}
		return server.Name + " is moving " + cluster.Names(left), nil
	})
	if err == nil {
		o.report(Event{Kind: Evacuated, Server: server.Name, Message: "no longer holds " + cluster.Names(moving)})
	}
	return err
}
