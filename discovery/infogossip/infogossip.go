// Package infogossip is the policy for servers that a cluster announces
// itself, in the connect_urls of its INFO messages.
//
// Gossip belongs to one connection, so it is no Backend to share: each
// connection feeds its own list through the [Policy] in its Config. Every
// authenticated INFO that has a list replaces the last one, and the list
// outlives the connection that brought it.
//
// A WebSocket server that does not announce the address by which it was reached
// is taken to be behind a reverse proxy. Its gossip would lead around that, and
// is ignored unless the Policy has a Rewrite.
package infogossip

import (
	"errors"
	"fmt"
	"strings"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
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

// Servers turns the connect_urls that announcer sent into servers. They
// inherit its scheme, path, query, profile and Settings, and nothing else; one
// that is announced by IP address is verified under the announcer's name. An
// entry that is more than a host and a port is skipped, with a
// [discovery.RecordError].
func (p Policy) Servers(announcer discovery.Server, connectURLs []string) (servers []discovery.Server, skipped []error) {
	if p.Mode == Off {
		return nil, nil
	}
	from, err := address.Parse(announcer.URL)
	if err != nil {
		return nil, []error{err}
	}
	for i, hostPort := range connectURLs {
		addr, err := address.Parse(hostPort)
		if err == nil && (!addr.Bare || addr.User != nil) {
			err = errors.New("gossip may name only a host and a port")
		}
		if err == nil { // again, since the default port goes by the scheme
			addr, err = address.Parse(from.Scheme + "://" + strings.TrimSpace(hostPort))
		}
		if err != nil {
			skipped = append(skipped, &discovery.RecordError{Place: fmt.Sprintf("connect_urls[%d]", i), Err: err})
			continue
		}
		addr.Path, addr.Query = from.Path, from.Query
		s := discovery.Server{URL: addr.String(), Profile: announcer.Profile, Source: Source, Settings: announcer.Settings}.Clone()
		s.Settings.TLSName, s.Settings.LastAddrs = tlsName(announcer, from, addr), nil
		if p.Filter != nil && !p.Filter(s) {
			continue
		}
		if p.Rewrite != nil {
			s = p.Rewrite(s)
		}
		servers = append(servers, s)
	}
	return servers, skipped
}

// tlsName returns the name under which to verify addr. Clusters announce IP
// addresses unless told otherwise, and certificates rarely list those.
func tlsName(announcer discovery.Server, from, addr address.Address) string {
	switch {
	case !addr.IsIP():
		return ""
	case announcer.Settings.TLSName != "" || from.IsIP():
		return announcer.Settings.TLSName
	}
	return from.Host
}
