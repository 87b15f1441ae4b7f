// Package gossip applies an [infogossip.Policy] to what a server announces.
package gossip

import (
	"errors"
	"fmt"
	"strings"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/address"
)

// Servers turns the connect_urls that announcer sent into servers. An entry that
// is more than a host and a port is skipped, with a [discovery.RecordError].
func Servers(p infogossip.Policy, announcer discovery.Server, connectURLs []string) (servers []discovery.Server, skipped []error) {
	if p.Mode == infogossip.Off {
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
		s := discovery.Server{URL: addr.String(), Profile: announcer.Profile, Source: infogossip.Source, Settings: announcer.Settings}.Clone()
		s.Settings.TLSName = tlsName(announcer, from, addr)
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
