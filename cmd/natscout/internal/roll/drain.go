package roll

import (
	"context"
	"fmt"
	"time"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/internal/backoff"
)

const (
	// electionTime is how long a drain waits for a quorum before it refuses. In a large cluster
	// some group may be between two leaders at any one look.
	electionTime = 2 * time.Second
	// ownMoveTime limits the move of the operator's own connection.
	ownMoveTime = 5 * time.Second
)

// Drain empties the server with a name or an address, and leaves it running. Unless force is set,
// it refuses if that server may not be stopped.
func (o *Operator) Drain(ctx context.Context, name string, force bool) error {
	ctx, cancel := o.limit(ctx)
	defer cancel()
	state, server, err := o.lookUp(ctx, name)
	if err != nil {
		return err
	}
	if err := o.checkLogins(ctx, state); err != nil {
		return err
	}
	if !force {
		state, err = o.awaitMoves(ctx, state, server.Name)
		if err != nil {
			return err
		}
		server, err = find(state, name)
		if err != nil {
			return err
		}
	}
	v := o.Accept.objections(state.MayGo(server.Label()))
	patience := time.Now().Add(min(electionTime, o.Timeout/2))
	for !force && isTemporary(v) && time.Now().Before(patience) {
		backoff.Sleep(ctx, lookEvery)
		state, server, err = o.lookUp(ctx, name)
		if err != nil {
			return err
		}
		v = o.Accept.objections(state.MayGo(server.Label()))
	}

	switch {
	case v.Unknown:
		return fmt.Errorf("%s does not answer: %s", server.Label(), server.Problem)
	case v.Safe():
	case force:
		o.warnf(server.Name, "%s", explain(server.Name, v))
	default:
		return fmt.Errorf("%s\nNothing has been changed. --force drains it all the same.", explain(server.Name, v)) //nolint:revive,staticcheck // It is a message of two lines.
	}
	if err := o.drain(ctx, state, server); err != nil {
		o.warnOfMark()
		return err
	}
	return nil
}

// isTemporary reports whether all that speaks against a stop can end with an election, or with catching up.
func isTemporary(v cluster.Verdict) bool { return !v.Safe() && lasting(v).Safe() }

// warnOfMark names the mark that a failure leaves behind. It stays, since the server may be about to stop.
func (o *Operator) warnOfMark() {
	if o.marked != "" {
		o.warnf(o.marked, "%s is left marked as draining: if it is not going to restart, take that back with natscout drain --cancel", o.marked)
	}
}

// removeStaleMarks lets clients back onto the servers that have restarted since their drain.
// Nobody else does that for a record that no registration keeps.
func (o *Operator) removeStaleMarks(ctx context.Context, state cluster.State) {
	for _, s := range state.Servers {
		if s.StaleMark {
			o.removeMark(ctx, s)
		}
	}
}

func (o *Operator) removeMark(ctx context.Context, server cluster.Server) {
	if held, err := o.Mark(ctx, server, false); err != nil {
		o.warnf(server.Name, "cannot remove the mark of %s: %v", server.Name, err)
	} else if held {
		o.report(Event{Kind: Cancelled, Server: server.Name, Message: "has restarted, and is no longer marked as draining"})
	}
}

// Cancel removes the mark that a drain has set.
func (o *Operator) Cancel(ctx context.Context, name string) error {
	ctx, cancel := o.limit(ctx)
	defer cancel()
	_, server, err := o.lookUp(ctx, name)
	if err != nil {
		return err
	}
	held, err := o.Mark(ctx, server, false)
	switch {
	case err != nil:
		return fmt.Errorf("cannot remove the mark of %s: %w", server.Label(), err)
	case held:
		o.report(Event{Kind: Cancelled, Server: server.Label(), Message: "is no longer marked as draining"})
	case server.Draining:
		return fmt.Errorf("%s is still draining: a source lists it so, and not by the mark of a drain, so change its record there", server.Label())
	default:
		o.warnf(server.Label(), "no source holds a mark for %s, so there is nothing to take back", server.Label())
	}
	return nil
}

func (o *Operator) lookUp(ctx context.Context, name string) (cluster.State, cluster.Server, error) {
	state, err := o.System.Read(ctx)
	if err != nil {
		return state, cluster.Server{}, err
	}
	server, err := find(state, name)
	return state, server, err
}

// drain is a drain after its check. The leaderships go last: the readers of clients on other
// servers look for a lost pull when this server stops, which is then only a moment away.
func (o *Operator) drain(ctx context.Context, state cluster.State, server cluster.Server) error {
	ctx, cancel := o.limit(ctx)
	defer cancel()
	began := time.Now()

	o.removeStaleMarks(ctx, state)
	o.mark(ctx, state, server)
	o.leave(ctx, server)

	if o.Accept.Evacuation {
		if err := o.evacuate(ctx, state, server); err != nil {
			return err
		}
	}
	clients, err := o.moveClients(ctx, server)
	if err != nil {
		return err
	}
	leaders, err := o.handOver(ctx, server)
	if err != nil {
		return err
	}
	message := fmt.Sprintf("gave up %s and %s in %s", count(clients, "client"), count(leaders, "leadership"), elapsed(began))
	o.report(Event{Kind: Drained, Server: server.Name, Message: message})
	return nil
}

// mark only warns of a failure. The clients move without a mark too, so a registry that is
// down or read-only holds up no restart.
func (o *Operator) mark(ctx context.Context, state cluster.State, server cluster.Server) {
	if state.MayBeBalancer(server) {
		return // Its mark would hold for the other servers too.
	}
	if held, err := o.Mark(ctx, server, true); err != nil {
		o.warnf(server.Name, "cannot mark %s as draining, so new clients may still come: %v", server.Name, err)
	} else if held {
		o.marked = server.Name
		o.report(Event{Kind: Marked, Server: server.Name, Message: "is marked as draining"})
	}
}

// leave takes the operator's own connection off a server, which ends its lame duck mode at
// once only if it has no client.
func (o *Operator) leave(ctx context.Context, server cluster.Server) {
	if conn := o.System.Conn(); conn.ConnectedServerId() == server.ID {
		ctx, cancel := context.WithTimeout(ctx, ownMoveTime)
		defer cancel()
		_ = conn.Move(ctx) // A preStop hook may know only this server, and can work from there.
	}
}
