package doctor

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/gossip"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/text"
)

// serverGossip is the gossip of one server that has accepted the login.
type serverGossip struct {
	gossip.Announcement
	keys    []string // of the announced servers that the policy has kept
	skipped []error  // why the others are malformed
	own     string   // the host and port that it announces for itself, if known
	// missingOverTLS says that a member of a cluster has sent no INFO under TLS.
	missingOverTLS bool
}

// readGossip keeps what a server has announced at login.
func (e *examination) readGossip(a *attempt) {
	info, authenticated := a.link.Info()
	if !authenticated {
		a.gossip.missingOverTLS = info.Cluster != "" && e.cfg.Gossip.Mode != infogossip.Off
		return
	}
	a.gossip.Announcement = gossip.Read(e.cfg.Gossip, a.link, info)
	a.gossip.own = a.role.ownAddress(info, a.addr.WebSocket())
}

// ownAddress returns the address that the sender of info has its cluster
// announce for it, or "" if info does not tell.
func (r role) ownAddress(info proto.Info, webSocket bool) string {
	switch {
	case r.leaf && !webSocket:
		return net.JoinHostPort(info.Host, strconv.Itoa(info.Port))
	case r.leaf || info.LameDuckMode || len(info.ConnectURLs) == 0:
		return ""
	}
	return info.ConnectURLs[0] // A server lists itself before its peers.
}

// announcements is the gossip of all servers, by the key of the announced one.
type announcements struct {
	by    map[string][]string // the servers that announce it
	owner map[string]string   // the server that announces it as its own address
	// listed counts the servers that the sources list.
	listed int
	// matchesList says that some listed server is announced under the address
	// that it is listed by. Only then does the absence of another mean anything.
	matchesList bool
}

func collectAnnouncements(attempts []*attempt) announcements {
	g := announcements{by: map[string][]string{}, owner: map[string]string{}}
	for _, a := range attempts {
		if !a.Gossiped {
			g.listed++
		}
		own := address.Key(a.addr.Scheme + "://" + a.gossip.own + a.addr.Path)
		for _, key := range a.gossip.keys {
			g.by[key] = append(g.by[key], a.label())
			if key == own && key != a.Key {
				g.owner[key] = cmp.Or(g.owner[key], a.label())
			}
		}
	}
	g.matchesList = slices.ContainsFunc(attempts, func(a *attempt) bool { return !a.Gossiped && g.has(a.Key) })
	return g
}

func (g announcements) has(key string) bool { return len(g.by[key]) > 0 }

// origin says in a sentence which server the address with this key comes from.
func (g announcements) origin(key string) string {
	if owner := g.owner[key]; owner != "" {
		return "The server " + owner + " announces this address as its own."
	}
	return "This address is announced by " + joinFew(g.by[key]) + " for a member of the cluster."
}

// label names a server that has greeted by its URL and, if it has one, its name.
func (a *attempt) label() string { return labelOf(a.String(), a.link) }

func labelOf(url string, l *dial.Link) string {
	info, _ := l.Info()
	if info.Name == "" || info.Name == info.ID {
		return url
	}
	return text.Excerpt(info.Name) + " at " + url
}

// diagnoseGossip explains why a client would not use what the server announces.
func (a *attempt) diagnoseGossip(g announcements) (findings Findings) {
	if len(a.gossip.skipped) > 0 {
		findings = append(findings, finding(Warning, GossipMalformed,
			"It announces an address that cannot be used. "+sentence(a.gossip.skipped[0]), a.role.advertiseFix()))
	}
	if a.gossip.BehindProxy {
		findings = append(findings, a.role.gossipIgnored())
	}
	if a.gossip.missingOverTLS {
		info, _ := a.link.Info()
		// The list that came before TLS is only counted, never dialled.
		severity := Warning
		if g.listed > 1 && g.listed >= len(info.ConnectURLs) {
			severity = Note
		}
		findings = append(findings, finding(severity, NoGossipAtLogin,
			fmt.Sprintf("Over TLS, a server before 2.12 gives no gossip at login, and this one is version %s. Clients learn of its peers only when the cluster changes.",
				text.Excerpt(info.Version)),
			"List every server in a source, or upgrade to 2.12 or later."))
	}
	return findings
}
