package dial

import (
	"slices"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/proto"
)

// Transport returns what the link has negotiated.
func (l *Link) Transport() failover.Transport {
	t := failover.Transport{TLS: l.tlsConn != nil, Proxy: l.proxy != nil, S2: l.compressed != nil}
	if l.ws != nil {
		t.WebSocket, t.Compression, t.NoMasking = true, l.ws.Compressed(), !l.ws.Masked()
	}
	return t
}

// parseInfo reads an INFO, and keeps what the link sends within its limits,
// which a server lowers once it knows the account.
func (l *Link) parseInfo(arg []byte) (proto.Info, error) {
	info, err := proto.ParseInfo(arg)
	if err == nil && l.ws != nil {
		l.ws.LimitChunks(info.MaxPayload)
	}
	return info, err
}

// Gossip returns the addresses in info that are of the link's own kind. It is
// to be given each authenticated INFO, from any goroutine: it also notes
// whether the link's own address is among those announced.
func (l *Link) Gossip(info proto.Info) []string {
	urls := info.ConnectURLs
	switch {
	case l.dialer.Leaf && l.addr.WebSocket():
		urls = info.LeafWSURLs
	case l.dialer.Leaf:
		urls = info.LeafURLs
	}
	if l.BehindFrontDoor() && slices.ContainsFunc(urls, l.isOwn) {
		l.direct.Store(true)
	}
	return urls
}

func (l *Link) isOwn(hostPort string) bool {
	addr, err := address.Parse(l.addr.Scheme + "://" + hostPort)
	return err == nil && (addr.HostPort() == l.endpoint || addr.WithoutFinalDot().HostPort() == l.addr.WithoutFinalDot().HostPort())
}

// BehindFrontDoor reports whether the link may have come through a reverse
// proxy, which the addresses that its server announces would lead around. That
// holds for a WebSocket until [Link.Gossip] has seen the address that it used.
func (l *Link) BehindFrontDoor() bool { return l.addr.WebSocket() && !l.direct.Load() }
