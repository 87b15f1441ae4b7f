// Package roll drains a server of a NATS cluster, and restarts a whole cluster one server
// at a time. It keeps no state of its own, so whatever it leaves undone can be run again.
//
// Every string in an [Event] or an error may hold text from a server. Escape it before it is shown.
package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/internal/address"
)

// Config describes one roll.
type Config struct {
	// Restart restarts a server. It may return before the server has stopped, or after it is back.
	Restart func(context.Context, cluster.Server) error
	// Since, if set, goes on with an earlier roll: a server that has started after it is done.
	Since time.Time
	// DryRun reports the plan and changes nothing.
	DryRun bool
	// NoEven leaves the clients where the last restart has put them.
	NoEven bool
}

// StoppedError says that a roll has begun and has not finished.
type StoppedError struct {
	Done, Left []string
	Since      time.Time // It is the [Config.Since] with which to go on.
	Err        error
}

func (e *StoppedError) Error() string { return e.Err.Error() }

func (e *StoppedError) Unwrap() error { return e.Err }

// Roll restarts each server, and then evens out the clients. Once it has begun, its error
// is a [*StoppedError].
func (o *Operator) Roll(ctx context.Context, cfg Config) error {
	state, err := o.System.Read(ctx)
	if err != nil {
		return err
	}
	state, err = o.awaitMoves(ctx, state, "")
	if err != nil {
		return err
	}
	p := newPlan(state, cfg.Since, time.Now())
	for _, name := range p.done {
		o.report(Event{Kind: Skipped, Server: name, Message: "has restarted already"})
	}
	if len(p.left) > 0 {
		o.report(Event{Kind: Planned, Servers: slices.Clone(p.left), Message: p.describe(state)})
	}
	if err := o.checkLogins(ctx, state); err != nil {
		return err
	}
	if refusals := p.refusals(state, o.Accept, !cfg.Since.IsZero()); len(refusals) > 0 {
		return fmt.Errorf("the roll cannot start:\n%s", strings.Join(refusals, "\n"))
	}
	if cfg.DryRun {
		o.reportSteps(state, p)
		return nil
	}

	// The error says this too, but nobody reads that on a terminal that has closed.
	began, since := time.Now(), p.since.UTC()
	o.report(Event{Kind: Started, Since: since, Message: "if it stops, go on with --since " + since.Format(time.RFC3339Nano)})
	if err := o.follow(ctx, &p, cfg); err != nil {
		o.warnOfMark()
		return &StoppedError{Done: p.done, Left: p.left, Since: p.since, Err: err}
	}
	o.report(Event{Kind: Done, Servers: p.done, Message: count(len(p.done), "server") + " in " + elapsed(began)})
	return nil
}

// follow carries out a plan, and keeps it up to date.
func (o *Operator) follow(ctx context.Context, p *plan, cfg Config) error {
	for len(p.left) > 0 {
		// The meta leadership can change at any time, so the order is settled anew for each server.
		state, err := o.awaitState(ctx, "", "no server may go", func(state cluster.State) string {
			p.left = order(state, p.left)
			return p.obstacles(state, o.Accept)
		})
		if err != nil {
			return err
		}
		server, _ := state.Server(p.left[0])
		if err := o.drain(ctx, state, server); err != nil {
			return err
		}
		// A drain takes time, in which another server may have failed.
		state, err = o.awaitState(ctx, server.Name, server.Name+" may not go", func(state cluster.State) string {
			return p.obstacles(state, Accept{Downtime: o.Accept.Downtime})
		})
		if err != nil {
			return err
		}
		// If this server has restarted by itself meanwhile, that must not pass for the command's work.
		server, _ = state.Server(server.Name)
		if err := o.restart(ctx, server, cfg.Restart); err != nil {
			return err
		}
		p.done, p.left = append(p.done, server.Name), p.left[1:]
	}

	// A roll that goes on may have found its last server started, but not yet current.
	state, err := o.awaitState(ctx, "", "the cluster is not whole", func(state cluster.State) string { return p.obstacles(state, o.Accept) })
	if err != nil {
		return err
	}
	o.removeStaleMarks(ctx, state)
	if cfg.NoEven {
		return nil
	}
	return o.evenOut(ctx)
}

// restart returns once another process answers under the server's name, and is current.
func (o *Operator) restart(ctx context.Context, old cluster.Server, run func(context.Context, cluster.Server) error) error {
	began := time.Now()
	o.report(Event{Kind: Restarting, Server: old.Name, Message: old.URL})
	limited, cancel := o.limit(ctx)
	defer cancel()
	if err := run(limited, old); err != nil {
		if limited.Err() != nil {
			return fmt.Errorf("the restart command for %s has not finished: %w", old.Name, cause(limited))
		}
		return fmt.Errorf("the restart command for %s has failed: %w", old.Name, err)
	}

	state, err := o.awaitState(ctx, old.Name, old.Name+" is not back", func(state cluster.State) string {
		if now, _ := state.Server(old.Name); now.ID == old.ID {
			return old.Name + " has not stopped yet"
		}
		return unfit(state, old.Name)
	})
	if err != nil {
		return err
	}
	now, _ := state.Server(old.Name)
	// A record that no registration keeps, as one written by hand, has its mark through a restart.
	if now.Draining || now.StaleMark {
		o.removeMark(ctx, now)
	}
	o.marked = ""
	o.report(Event{Kind: Restarted, Server: old.Name, Message: fmt.Sprintf("is current after %s, with version %s", elapsed(began), now.Version)})
	return nil
}

// reportSteps says what a roll would find on each server.
func (o *Operator) reportSteps(state cluster.State, p plan) {
	for _, name := range p.left {
		s, _ := state.Server(name)
		message := fmt.Sprintf("has %s, of which natscout moves %d, and %s", count(s.Clients, "client"), s.Movable, count(len(state.Led(name)), "leadership"))
		if offline := state.MayGo(name).Offline; len(offline) > 0 {
			message += ", and the only replica of " + cluster.Names(offline)
		}
		o.report(Event{Kind: Step, Server: name, Message: message})
	}
}

// ErrUnknownServer says that no server has the name that was asked for.
var ErrUnknownServer = errors.New("no such server")

// find returns the server with a name or, failing that, an address.
func find(state cluster.State, name string) (cluster.Server, error) {
	if s, known := state.Server(name); known {
		return s, nil
	}
	var names []string
	for _, s := range state.Servers {
		if name != "" && slices.Contains([]string{address.Key(s.URL), s.Record.Key()}, address.Key(name)) {
			return s, nil
		}
		names = append(names, s.Label())
	}
	return cluster.Server{}, fmt.Errorf("%w: the servers are %s", ErrUnknownServer, strings.Join(names, ", "))
}
