// Package infogossip is the policy for servers that a cluster announces
// itself, in the connect_urls of its INFO messages.
//
// Gossip belongs to one connection, so it is no Backend to share: each
// connection feeds its own list through the [Policy] in its Config. Every
// authenticated INFO that has a list replaces the last one, and the list
// outlives the connection that brought it.
//
// A gossiped server inherits the scheme, path, query, profile and Settings of
// the server that announced it, and nothing else. One that is announced by IP
// address is verified under the announcer's name.
//
// A WebSocket server that does not announce the address by which it was reached
// is taken to be behind a reverse proxy. Its gossip would lead around that, and
// is ignored unless the Policy has a Rewrite.
package infogossip

import (
	"github.com/natscout/natscout/discovery"
)

// Source is the [discovery.Server.Source] of a gossiped server.
const Source = "gossip"

// Mode says how gossiped servers rank beside listed ones.
type Mode int

const (
	// Fallback offers gossiped servers after all listed ones. It is the
	// default, because a cluster often announces addresses that clients
	// cannot reach.
	Fallback Mode = iota
	// Equal offers them together with the listed ones.
	Equal
	// Off ignores gossip.
	Off
)

// Policy says what to make of gossip. The zero value is the default.
// One connection calls its functions one at a time.
type Policy struct {
	Mode Mode
	// Filter, if set, keeps only the announced servers that it returns true for.
	Filter func(discovery.Server) bool
	// Rewrite, if set, changes each server that Filter kept: to turn an
	// internal address into a reachable one, say, or to add a zone.
	Rewrite func(discovery.Server) discovery.Server
}
