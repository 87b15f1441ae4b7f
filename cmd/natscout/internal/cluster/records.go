package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/register"
	"github.com/natscout/natscout/natsconn"
)

// identity is the server that a URL leads to.
type identity struct{ name, id string }

// lookup is a record, and the search for its server.
type lookup struct {
	record discovery.Server
	identity
	err error // It says why the URL leads to no server now. The identity is then the last one known.
}

// addRecords gives each server its record, and adds those that only a source knows.
func (c *Client) addRecords(ctx context.Context, servers []Server) []Server {
	var listed, gossiped []discovery.Server
	for _, candidate := range c.conn.Snapshot().Candidates {
		if candidate.Source == "gossip" {
			gossiped = append(gossiped, candidate.Server)
		} else {
			listed = append(listed, candidate.Server)
		}
	}
	// The candidates come in a changing order, and a server with two records must keep its URL.
	byURL := func(a, b discovery.Server) int { return cmp.Compare(a.URL, b.URL) }
	slices.SortFunc(listed, byURL)
	slices.SortFunc(gossiped, byURL)

	var strays []lookup // They lead to no server that the cluster knows.
	for _, l := range c.lookUp(ctx, ownFirst(listed, servers), servers) {
		if i := l.index(servers); i >= 0 {
			servers[i].take(l)
		} else {
			strays = append(strays, l)
		}
	}
	allListed := !slices.ContainsFunc(servers, func(s Server) bool { return s.Answers() && s.Record.URL == "" })
	if !allListed || !pair(servers, strays) {
		for _, l := range strays {
			i := l.index(servers)
			if i < 0 {
				i, servers = len(servers), append(servers, Server{Name: l.name, Problem: "it is not connected to the others"})
			}
			servers[i].take(l)
		}
	}
	c.chooseURLs(ctx, servers, gossiped, allListed)
	return servers
}

// ownFirst puts the records with a server's name or address before those that may be a load balancer's.
func ownFirst(records []discovery.Server, servers []Server) []discovery.Server {
	var own, others []discovery.Server
	for _, record := range records {
		named := slices.ContainsFunc(servers, func(s Server) bool { return s.Name == record.Name })
		if named || onlyServerAt(servers, record.String()) >= 0 {
			own = append(own, record)
		} else {
			others = append(others, record)
		}
	}
	return append(own, others...)
}

// take gives s a record that leads to it, or once did.
func (s *Server) take(l lookup) {
	switch {
	case l.err == nil, s.LameDuck:
	case s.ID == "":
		s.Problem = l.err.Error()
	default:
		return // The server has come back at another address.
	}
	if markedID := l.record.Labels[register.MarkLabel]; markedID != "" && s.ID != "" && markedID != s.ID {
		s.StaleMark = true
	} else {
		s.Draining = s.Draining || l.record.Draining
	}
	switch {
	case s.Record.URL == "":
		s.Record, s.Zone = l.record, cmp.Or(l.record.Zone, s.Zone)
	case l.record.Name == s.Name, hostOf(l.record) == hostOf(s.Record): // Any other may be a load balancer's.
		s.OtherRecords = append(s.OtherRecords, l.record)
	}
}

func hostOf(record discovery.Server) string {
	addr, _ := address.Parse(record.URL) // The catalog has checked it.
	return addr.Host
}

// pair takes the records that have never led anywhere for those of the silent servers that have none, if
// they are as many. It reports whether it has. Of several, it cannot tell which is whose.
func pair(servers []Server, strays []lookup) bool {
	var silent []*Server
	for i := range servers {
		if servers[i].Record.URL == "" {
			silent = append(silent, &servers[i])
		}
	}
	if len(silent) != len(strays) || slices.ContainsFunc(strays, func(l lookup) bool { return l.id != "" }) {
		return false
	}
	if len(silent) == 1 {
		silent[0].take(strays[0])
		return true
	}
	var urls []string
	for _, l := range strays {
		urls = append(urls, l.record.String())
	}
	for _, s := range silent {
		s.Problem += ", and no server answers at " + strings.Join(urls, " or ")
	}
	return true
}

// chooseURLs leaves each server a URL that leads to it alone, or none. A record's is the first
// choice, but may be that of a load balancer unless it names the server or every server has one.
func (c *Client) chooseURLs(ctx context.Context, servers []Server, gossiped []discovery.Server, allListed bool) {
	for i, s := range servers {
		if s.Record.URL != "" && (allListed || !s.Answers() || s.Record.Name == s.Name) {
			servers[i].URL = s.Record.String()
		}
	}

	// A server that listens on all its addresses does not say which one to use.
	lacksURL := func(s Server) bool { return s.Answers() && s.URL == "" }
	if slices.ContainsFunc(servers, lacksURL) {
		for _, l := range c.lookUp(ctx, gossiped, servers) {
			if i := l.index(servers); i >= 0 && l.err == nil && servers[i].URL == "" {
				servers[i].URL = l.record.String()
			}
		}
	}
	// An address that is listed does not count as gossip too, so the one server that is left is there.
	if i := slices.IndexFunc(servers, lacksURL); i >= 0 && !slices.ContainsFunc(servers[i+1:], lacksURL) {
		servers[i].URL = servers[i].Record.String()
	}

	users := map[string]int{}
	for _, s := range servers {
		users[s.URL]++
	}
	for i, s := range servers {
		if s.Answers() && users[s.URL] > 1 {
			servers[i].URL = "" // They advertise a load balancer.
		}
	}
}

func (l lookup) index(servers []Server) int {
	return slices.IndexFunc(servers, func(s Server) bool { return l.name != "" && s.Name == l.name })
}

// lookUp finds the server of each record: by its name, by its address, by an earlier
// visit, or else by logging in there.
func (c *Client) lookUp(ctx context.Context, records []discovery.Server, servers []Server) []lookup {
	lookups := make([]lookup, len(records))
	var wg sync.WaitGroup
	for i, record := range records {
		wg.Go(func() {
			url := record.String()
			c.mu.Lock()
			l := lookup{record: record, identity: c.seen[url]}
			c.mu.Unlock()

			match := slices.IndexFunc(servers, func(s Server) bool { return s.ID != "" && (s.Name == record.Name || s.ID == l.id) })
			if match < 0 {
				match = onlyServerAt(servers, url)
			}
			if match >= 0 {
				l.identity = identity{servers[match].Name, servers[match].ID}
			} else if found, err := c.visit(ctx, record); err != nil {
				l.name, l.err = cmp.Or(l.name, record.Name), err
			} else {
				l.identity = found
			}

			c.mu.Lock()
			defer c.mu.Unlock()
			c.seen[url], lookups[i] = l.identity, l
		})
	}
	wg.Wait()
	return lookups
}

// onlyServerAt returns -1 unless just one server gives url's address as its own. Several
// may advertise that of a load balancer.
func onlyServerAt(servers []Server, url string) int {
	_, hostPort, _ := strings.Cut(url, "://")
	at := func(s Server) bool { return strings.HasSuffix(s.URL, "://"+hostPort) }
	i := slices.IndexFunc(servers, at)
	if slices.ContainsFunc(servers[i+1:], at) {
		return -1
	}
	return i
}

// visit logs in at one address to learn who is there.
func (c *Client) visit(ctx context.Context, record discovery.Server) (identity, error) {
	wait, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	record.Draining = false
	conn, err := natsconn.Connect(wait, failover.Config{
		Backends: []discovery.Backend{static.Servers(record)},
		Gossip:   infogossip.Policy{Mode: infogossip.Off}, Defaults: c.cfg.Defaults, Profiles: c.cfg.Profiles, NoHealth: true,
	}, c.opts...)
	if failed, ok := errors.AsType[*failover.ConnectError](err); ok && len(failed.Attempts) > 0 {
		err = failed.Attempts[0].Err
	}
	if err != nil {
		return identity{}, err
	}
	defer conn.Close()
	return identity{conn.ConnectedServerName(), conn.ConnectedServerId()}, nil
}
