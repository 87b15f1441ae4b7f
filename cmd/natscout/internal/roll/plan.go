package roll

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
)

// Accept says what to do about a stream that cannot stay available without a server.
type Accept struct {
	Evacuation bool // A stream with one replica is moved to another server.
	Downtime   bool // A stream or a consumer with one or two replicas pauses.

	consumersOf map[string]bool // It has the accounts whose one-replica consumers can be moved by themselves.
}

// moves reports whether a group with one replica is to be moved.
func (a Accept) moves(g cluster.Group) bool {
	return a.Evacuation && (g.Kind == cluster.KindStream || a.consumersOf[g.Account])
}

// objections returns what is left of a verdict after what is accepted.
func (a Accept) objections(v cluster.Verdict) cluster.Verdict {
	v.Offline = slices.DeleteFunc(slices.Clone(v.Offline), func(g cluster.Group) bool { return a.Downtime || a.moves(g) })
	v.NoQuorum = slices.DeleteFunc(slices.Clone(v.NoQuorum), func(g cluster.Group) bool {
		return a.Downtime && needsAll(g) && !slices.ContainsFunc(g.Replicas, func(r cluster.Replica) bool { return !r.Current })
	})
	return v
}

// needsAll reports whether a group is too small to spare any member, however healthy it is.
func needsAll(g cluster.Group) bool { return g.Size <= 2 }

// lasting returns the part of a verdict that no catching up will end.
func lasting(v cluster.Verdict) cluster.Verdict {
	v.NoQuorum = slices.DeleteFunc(slices.Clone(v.NoQuorum), func(g cluster.Group) bool { return !needsAll(g) })
	return v
}

// explain gives a verdict that is not safe in words, with the flags that would answer it.
func explain(name string, v cluster.Verdict) string {
	text := "stopping " + name + " " + strings.Join(v.Reasons(), ", and ")
	switch {
	case v.Unknown:
		return name + " does not answer"
	case slices.ContainsFunc(v.Offline, func(g cluster.Group) bool { return g.Kind == cluster.KindStream }):
		return text + " (--evacuate moves such streams, and --allow-downtime accepts their pause)"
	case len(v.Offline) > 0:
		return text + " (--evacuate moves such consumers from nats-server 2.15 on, with their account's login in --account-creds" +
			" or --account-user; or give them more replicas; or --allow-downtime accepts their pause)"
	case slices.ContainsFunc(v.NoQuorum, needsAll):
		return text + " (--allow-downtime accepts the pause of one or two replicas)"
	}
	return text
}

// plan is the servers of a roll. It has no clock or I/O.
type plan struct {
	done, left []string  // The next server is first in left.
	since      time.Time // A server that has started after it is done.
}

func newPlan(state cluster.State, since, now time.Time) plan {
	p := plan{since: since}
	if since.IsZero() {
		// A server's clock may be ahead of this one, and that server must not pass for done.
		p.since = now
		for _, s := range state.Servers {
			if s.Start.After(p.since) {
				p.since = s.Start
			}
		}
		p.since = p.since.Truncate(time.Millisecond).Add(time.Millisecond)
	}
	for _, s := range state.Servers {
		if s.Start.After(p.since) {
			p.done = append(p.done, s.Label())
		} else {
			p.left = append(p.left, s.Label())
		}
	}
	p.left = order(state, p.left)
	return p
}

// order sorts the servers of a roll. One that is draining goes first, and then any that is
// behind, since no other could go before those. The meta leader goes last, so that its
// leadership changes hands only once.
func order(state cluster.State, names []string) []string {
	meta, _ := state.Meta()
	ranks := map[string]int{}
	for _, name := range names {
		switch s, _ := state.Server(name); {
		case s.Draining:
			ranks[name] = -2
		case name == meta.Leader:
			ranks[name] = 1
		case len(state.Behind(name)) > 0:
			ranks[name] = -1
		}
	}
	return slices.SortedStableFunc(slices.Values(names), func(a, b string) int { return cmp.Compare(ranks[a], ranks[b]) })
}

func (p plan) describe(state cluster.State) string {
	text := strings.Join(p.left, ", then ")
	if meta, _ := state.Meta(); meta.Leader == p.left[len(p.left)-1] {
		text += " (the meta leader)"
	}
	return text
}

// refusals returns why the roll must not start. It looks at every server, so that a roll does
// not stop half way for what was known before. A roll that goes on may find the server at which
// it stopped still draining.
func (p plan) refusals(state cluster.State, accept Accept, goesOn bool) (reasons []string) {
	for _, s := range state.Servers {
		switch {
		case s.LameDuck:
			reasons = append(reasons, s.Name+" is in lame duck mode")
		case !s.Answers():
			reasons = append(reasons, s.Label()+" is away: "+s.Problem)
		case s.Name == s.ID:
			reasons = append(reasons, s.Name+" has no server_name, by which to know it after its restart")
		case s.Draining && (!goesOn || len(p.left) == 0 || p.left[0] != s.Name):
			reasons = append(reasons, s.Name+" is draining (restart it, or take that back with natscout drain --cancel)")
		}
	}
	if len(reasons) > 0 {
		return reasons
	}
	// A server that is draining now will be back before any other goes.
	state.Servers = slices.Clone(state.Servers)
	for i := range state.Servers {
		state.Servers[i].Draining = false
	}
	for _, name := range p.left {
		if v := lasting(accept.objections(state.MayGo(name))); !v.Safe() {
			reasons = append(reasons, explain(name, v))
		}
	}
	return reasons
}

// obstacles says why the next server may not go now, or returns "". Every other server must be
// there and current, also one that the cluster has forgotten, and even if a quorum could spare it.
func (p plan) obstacles(state cluster.State, accept Accept) string {
	others := slices.Concat(p.done, p.left)
	for _, s := range state.Servers {
		others = append(others, s.Label())
	}
	slices.Sort(others)
	var reasons []string
	for _, name := range slices.Compact(others) {
		s, _ := state.Server(name)
		switch problem := unfit(state, name); {
		case len(p.left) > 0 && name == p.left[0]:
			if v := accept.objections(state.MayGo(name)); !v.Safe() {
				reasons = append(reasons, explain(name, v))
			}
		case problem != "":
			reasons = append(reasons, problem)
		case s.Draining:
			reasons = append(reasons, name+" is draining")
		}
	}
	return strings.Join(reasons, "; ")
}

// unfit says why a server is not current, or returns "".
func unfit(state cluster.State, name string) string {
	switch s, known := state.Server(name); {
	case state.Current(name):
		return ""
	case s.LameDuck:
		return name + " takes no clients"
	case !known || !s.Answers():
		return name + " does not answer"
	}
	behind, lag := state.Behind(name), uint64(0)
	for _, g := range behind {
		r, _ := g.Replica(name)
		lag += r.Lag
	}
	if lag == 0 {
		return name + " is behind in " + cluster.Names(behind)
	}
	return fmt.Sprintf("%s is behind by %d in %s", name, lag, cluster.Names(behind))
}
