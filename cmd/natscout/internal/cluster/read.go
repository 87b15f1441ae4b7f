package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/natscout/natscout/internal/text"
)

// secondLook is the time that a replica gets to show that it keeps up with a busy group.
const secondLook = 200 * time.Millisecond

// Read asks every server for its state. One that does not answer is part of the result,
// and no error. While the client is between two servers Read may fail, and can be called again.
func (c *Client) Read(ctx context.Context) (State, error) {
	m, err := c.ping(ctx)
	if err != nil {
		return State{}, err
	}
	state := State{Servers: make([]Server, len(m.answered))}
	for i, a := range m.answered {
		s := a.Server
		state.Servers[i] = Server{Name: s.Name, ID: s.ID, Cluster: s.Cluster, Version: s.Version, Zone: zoneOf(s.Tags)}
	}
	askEach(state.Servers, func(s *Server) error { return c.describe(ctx, s) })
	if err := checkNames(state.Servers); err != nil {
		return State{}, err
	}

	state.Groups = c.groups(ctx, state.Servers, nil)
	if slices.ContainsFunc(state.Servers, func(s Server) bool { return s.Answers() && len(state.Behind(s.Name)) > 0 }) {
		select {
		case <-time.After(secondLook):
		case <-ctx.Done():
		}
		state.Groups = c.groups(ctx, state.Servers, state.Groups)
	}

	expected := m.silent
	// On old servers a meta group without a leader does not name its members, but its streams do.
	for _, g := range state.Groups {
		for _, r := range g.Replicas {
			expected = append(expected, r.Server)
		}
	}
	slices.Sort(expected)
	for _, name := range slices.Compact(expected) {
		if _, known := state.Server(name); !known {
			s := Server{Name: name, Problem: "its peers expect it"}
			if slices.Contains(m.lameDucks, name) {
				s.LameDuck, s.Problem = true, "it is in lame duck mode"
			}
			state.Servers = append(state.Servers, s)
		}
	}
	state.Servers = c.addRecords(ctx, state.Servers)
	if err := ctx.Err(); err != nil {
		return State{}, err
	}
	slices.SortFunc(state.Servers, func(a, b Server) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Label(), b.Label()))
	})
	return state, nil
}

// checkNames refuses servers that cannot be told apart. A roll would take one for the other after its restart.
func checkNames(servers []Server) error {
	taken := map[string]bool{}
	for _, s := range servers {
		if !s.Answers() {
			continue // It may have answered the ping just before its restart.
		}
		if taken[s.Name] {
			return fmt.Errorf("two servers are called %s: give each a server_name of its own", text.Excerpt(s.Name))
		}
		taken[s.Name] = true
	}
	return nil
}

// askEach calls ask for all the servers that still answer, at once. An error becomes that server's problem.
func askEach(servers []Server, ask func(*Server) error) {
	var wg sync.WaitGroup
	for i := range servers {
		if s := &servers[i]; s.Answers() {
			wg.Go(func() {
				if err := ask(s); err != nil {
					s.Problem = err.Error()
				}
			})
		}
	}
	wg.Wait()
}

func (c *Client) groups(ctx context.Context, servers []Server, earlier []Group) []Group {
	var mu sync.Mutex
	reports := map[string]jsz{}
	askEach(servers, func(s *Server) error {
		report, err := c.jetStream(ctx, s.ID)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		reports[s.Name] = report
		return nil
	})
	return groupsFrom(reports, earlier)
}

// describe adds what a server says of itself and of its connections.
func (c *Client) describe(ctx context.Context, s *Server) error {
	var varz struct {
		Host      string    `json:"host"`
		Port      int       `json:"port"`
		TLS       bool      `json:"tls_required"`
		Start     time.Time `json:"start"`
		LeafNodes int       `json:"leafnodes"`
	}
	if err := c.Ask(ctx, s.ID, "VARZ", nil, &varz); err != nil {
		return err
	}
	s.Start, s.LeafNodes = varz.Start, varz.LeafNodes
	if ip, _ := netip.ParseAddr(varz.Host); varz.Host != "" && !ip.IsUnspecified() {
		scheme := "nats://"
		if varz.TLS {
			scheme = "tls://"
		}
		s.URL = scheme + net.JoinHostPort(varz.Host, strconv.Itoa(varz.Port))
	}

	// No reply names lame duck mode, but the health check names the closed listener, as "server".
	var health struct {
		Error string `json:"error"`
	}
	if err := c.Ask(ctx, s.ID, "HEALTHZ", map[string]bool{"js-enabled-only": true}, &health); err != nil {
		return err
	}
	_, notReady, _ := strings.Cut(health.Error, "failed to be ready for connections")
	s.LameDuck = strings.Contains(notReady, "server")

	conns, err := c.Connections(ctx, s.ID)
	s.Clients = len(conns)
	for _, conn := range conns {
		if conn.Movable {
			s.Movable++
		}
	}
	return err
}

// zoneOf finds the zone in a server's tags, which is where JetStream's placement looks for it.
func zoneOf(tags []string) string {
	for _, tag := range tags {
		if key, value, _ := strings.Cut(tag, ":"); key == "az" || key == "zone" {
			return value
		}
	}
	return ""
}
