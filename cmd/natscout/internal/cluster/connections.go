package cluster

import (
	"context"
	"net"
	"strconv"

	"github.com/natscout/natscout/cmd/natscout/internal/sidecar"
	"github.com/natscout/natscout/internal/clientmark"
)

const (
	// connectionsPerPage keeps a reply near 1 MB even if each connection has a JWT.
	connectionsPerPage = 512
	// pageOverlap is how many connections may close between two pages before one is read again.
	pageOverlap = 32
)

// Connection is one client of a server.
type Connection struct {
	CID      uint64 `json:"cid"`
	Name     string `json:"name"`
	Language string `json:"language"`
	Version  string `json:"version"`
	Address  string `json:"address"`
	Account  string `json:"account"`
	// Movable says that the connection has natscout's mark.
	Movable bool `json:"movable"`
}

// connzEntry is what CONNZ says of one connection.
type connzEntry struct {
	CID     uint64 `json:"cid"`
	Kind    string `json:"kind"`
	IP      string `json:"ip"`
	Port    int    `json:"port"`
	Name    string `json:"name"`
	Lang    string `json:"lang"`
	Version string `json:"version"`
	Account string `json:"account"`
}

// Connections lists a server's clients, oldest first. It leaves out leaf nodes, c itself, and
// natscout register, which would take a drain's notice for the server's own lame duck mode.
func (c *Client) Connections(ctx context.Context, serverID string) ([]Connection, error) {
	entries, err := allPages(func(offset int) ([]connzEntry, error) {
		request := struct {
			Auth   bool `json:"auth"`
			Offset int  `json:"offset"`
			Limit  int  `json:"limit"`
		}{true, offset, connectionsPerPage}
		var page struct {
			Connections []connzEntry `json:"connections"`
		}
		err := c.Ask(ctx, serverID, "CONNZ", request, &page)
		return page.Connections, err
	})
	if err != nil {
		return nil, err
	}

	var conns []Connection
	for _, e := range entries {
		if e.Kind != "Client" || e.Name == c.name || e.Name == sidecar.ClientName {
			continue
		}
		conn := Connection{
			CID: e.CID, Name: e.Name, Language: e.Lang, Version: e.Version, Account: e.Account,
			Address: net.JoinHostPort(e.IP, strconv.Itoa(e.Port)), Movable: clientmark.Read(e.Version).Leaves(),
		}
		if conn.Account == "" {
			conn.Account = "$G" // CONNZ does not name the global account.
		}
		conns = append(conns, conn)
	}
	return conns, nil
}

// allPages returns every connection that is open throughout, once. The pages are in the
// order of CIDs, and a connection that closes shifts the later ones forward. So pages
// overlap, and one that begins past the last CID seen may have skipped some.
func allPages(read func(offset int) ([]connzEntry, error)) ([]connzEntry, error) {
	var all []connzEntry
	var last uint64
	for offset := 0; ; {
		page, err := read(offset)
		if err != nil {
			return nil, err
		}
		if offset > 0 && (len(page) == 0 || page[0].CID > last) {
			offset = max(0, offset-connectionsPerPage/2)
			continue
		}
		for _, e := range page {
			if e.CID > last {
				all, last = append(all, e), e.CID
			}
		}
		if len(page) < connectionsPerPage {
			return all, nil
		}
		offset += connectionsPerPage - pageOverlap
	}
}
