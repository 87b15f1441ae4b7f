package link

import (
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/wire"
)

// Transport returns what the link has negotiated.
func (l *Link) Transport() failover.Transport { return failover.Transport{TLS: l.tlsConn != nil} }

// Gossip returns the addresses in info that are of the link's own kind.
func (l *Link) Gossip(info wire.Info) []string {
	switch {
	case !l.dialer.Leaf:
		return info.ConnectURLs
	case l.addr.WebSocket():
		return info.LeafWSURLs
	}
	return info.LeafURLs
}

// BehindFrontDoor reports whether the link may have come through a reverse
// proxy, which the addresses that its server announces would lead around.
func (l *Link) BehindFrontDoor() bool { return l.addr.WebSocket() }
