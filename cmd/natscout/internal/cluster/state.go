// Package cluster reads the state of a NATS cluster through its system account,
// and says from that state whether a server may be stopped.
//
// Every string in a [State] or a [Connection] is text from a server or a registry.
// Escape it before it is shown.
package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
)

// State is a cluster, or a supercluster, at one moment.
type State struct {
	// Servers is in the order of cluster and name. It includes those that a source
	// lists or a peer expects, and that do not answer.
	Servers []Server
	// Groups has the meta group first, if there is one, and then each stream followed
	// by its consumers. It lacks a stream none of whose servers answers.
	Groups []Group
}

// Server is one server. Of one that does not answer, only the name or the URL may be known.
type Server struct {
	Name    string
	ID      string // It changes with each restart.
	Cluster string
	Version string
	Zone    string // It is from the record, or else from a tag such as "az:west".
	URL     string // It has no credentials, and is empty if no address of its own is known.
	Start   time.Time

	// Record is what a source says of the server. Its URL is empty if none lists it.
	Record discovery.Server
	// OtherRecords are those of its further addresses, such as one for WebSocket.
	OtherRecords []discovery.Server

	Clients   int // It counts those of [Client.Connections].
	Movable   int // It counts those of Clients that natscout moves.
	LeafNodes int

	Draining  bool   // A source marks it as draining.
	StaleMark bool   // Its record has the mark of a drain from before its restart. That does not count as Draining.
	LameDuck  bool   // It takes no new clients, as also for a moment at its start. A lame duck of 2.10 has a Problem too.
	Problem   string // It says why the server has not told its state, and is empty if it answers.
}

// Answers reports whether the server has told its state.
func (s Server) Answers() bool { return s.Problem == "" }

// Label is the server's name or, failing that, its URL.
func (s Server) Label() string { return cmp.Or(s.Name, s.URL) }

// Kind says what a group replicates.
type Kind string

// The kinds of group.
const (
	KindMeta     Kind = "meta"
	KindStream   Kind = "stream"
	KindConsumer Kind = "consumer"
)

// GroupID names a group.
type GroupID struct {
	Kind     Kind   `json:"kind"`
	Account  string `json:"account,omitempty"` // It is the public key in operator mode.
	Stream   string `json:"stream,omitempty"`
	Consumer string `json:"consumer,omitempty"`
}

func (id GroupID) String() string {
	switch id.Kind {
	case KindMeta:
		return "the meta group"
	case KindStream:
		return fmt.Sprintf("stream %s/%s", id.Account, id.Stream)
	default:
		return fmt.Sprintf("consumer %s/%s/%s", id.Account, id.Stream, id.Consumer)
	}
}

// Group is the servers that hold one stream, one consumer, or JetStream's metadata.
type Group struct {
	GroupID
	// Leader is a server's name, or empty if no server that answers leads the group.
	Leader string
	// Replicas includes the leader, and is in the order of names.
	Replicas []Replica
	// Size is the number of members. It exceeds len(Replicas) if some cannot be named.
	Size int
	// Moving is set while a stream or a durable consumer with one replica changes its server.
	Moving bool
	// ShortLived is set for a consumer that is not durable, such as a watcher's.
	ShortLived bool

	// position is the leader's last sequence, by which a later reading judges a busy group.
	position uint64
}

// Replica is one server's copy in a group.
type Replica struct {
	Server string
	// Current says that the server answers, follows the leader, and has its data.
	Current bool
	// Lag is about how many messages or log entries it lacks, if that is known.
	Lag uint64
}

// Replica returns the copy that a server holds.
func (g Group) Replica(server string) (Replica, bool) {
	i := slices.IndexFunc(g.Replicas, func(r Replica) bool { return r.Server == server })
	if i < 0 {
		return Replica{}, false
	}
	return g.Replicas[i], true
}

// Server returns the server of that name.
func (s State) Server(name string) (Server, bool) {
	i := slices.IndexFunc(s.Servers, func(server Server) bool { return server.Label() == name })
	if i < 0 {
		return Server{}, false
	}
	return s.Servers[i], true
}

// Meta returns the meta group. There is none without clustered JetStream.
func (s State) Meta() (Group, bool) {
	if len(s.Groups) == 0 || s.Groups[0].Kind != KindMeta {
		return Group{}, false
	}
	return s.Groups[0], true
}

// Led returns the groups that a server leads, those with one replica included.
func (s State) Led(server string) []Group {
	var led []Group
	for _, g := range s.Groups {
		if g.Leader != "" && g.Leader == server {
			led = append(led, g)
		}
	}
	return led
}

// MayBeBalancer reports whether a server's record may be a load balancer's: it is not known
// to lead to that server alone, and it is the only way into its cluster that a source lists.
func (s State) MayBeBalancer(server Server) bool {
	listedPeer := func(other Server) bool {
		return other.Name != server.Name && other.Cluster == server.Cluster && other.Record.URL != ""
	}
	return server.Record.URL != "" && address.Key(server.URL) != server.Record.Key() && !slices.ContainsFunc(s.Servers, listedPeer)
}

// Behind returns the groups in which a server's replica is not current. It leaves out
// short-lived consumers.
func (s State) Behind(server string) []Group {
	var behind []Group
	for _, g := range s.Groups {
		if r, held := g.Replica(server); held && !r.Current && !g.ShortLived {
			behind = append(behind, g)
		}
	}
	return behind
}

// Current reports whether a server answers and takes clients, and every one of its
// replicas is current.
func (s State) Current(name string) bool {
	server, known := s.Server(name)
	return known && server.Answers() && !server.LameDuck && len(s.Behind(name)) == 0
}
