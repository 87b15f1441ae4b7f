package cluster

import (
	"context"
	"math"
	"time"
)

// accountsPerPage bounds a reply as far as JSZ allows: it pages by account, and not by stream.
const accountsPerPage = 64

// jsz is what one server says of its JetStream.
type jsz struct {
	Meta     *clusterInfo    `json:"meta_cluster"`
	Accounts []accountDetail `json:"account_details"`
}

type accountDetail struct {
	ID      string         `json:"id"`
	Streams []streamDetail `json:"stream_detail"`
}

type streamDetail struct {
	Name    string      `json:"name"`
	Cluster clusterInfo `json:"cluster"`
	Config  struct {
		Replicas int `json:"num_replicas"`
	} `json:"config"`
	State struct {
		LastSeq uint64 `json:"last_seq"`
	} `json:"state"`
	Consumers []consumerDetail `json:"consumer_detail"`
}

type consumerDetail struct {
	Name    string      `json:"name"`
	Cluster clusterInfo `json:"cluster"`
	Config  struct {
		Durable  string `json:"durable_name"`
		Replicas int    `json:"num_replicas"` // With 0, a durable consumer has as many as its stream.
	} `json:"config"`
	Delivered struct {
		ConsumerSeq uint64 `json:"consumer_seq"`
	} `json:"delivered"`
}

// clusterInfo is one member's view of a group. Only the leader knows how the others are doing.
type clusterInfo struct {
	Leader   string     `json:"leader"`
	Replicas []peerInfo `json:"replicas"`
	Size     int        `json:"cluster_size"` // Only the meta group has it.
	// Desired is there while a server of 2.15 or later changes the group's members.
	Desired *struct{} `json:"desired"`
}

type peerInfo struct {
	Name    string        `json:"name"`
	Current bool          `json:"current"`
	Offline bool          `json:"offline"`
	Active  time.Duration `json:"active"`
	Lag     uint64        `json:"lag"`
}

type jszRequest struct {
	Account   string `json:"account,omitempty"`
	Accounts  bool   `json:"accounts"`
	Consumers bool   `json:"consumer"` // It implies the streams.
	Config    bool   `json:"config"`
	Offset    int    `json:"offset"`
	Limit     int    `json:"limit"`
}

// jetStream returns all the streams and consumers that a server holds.
func (c *Client) jetStream(ctx context.Context, serverID string) (jsz, error) {
	var all jsz
	seen := map[string]bool{}
	add := func(account string, offset int) (full bool, err error) {
		var page jsz
		request := jszRequest{Account: account, Accounts: true, Consumers: true, Config: true, Offset: offset, Limit: accountsPerPage}
		err = c.Ask(ctx, serverID, "JSZ", request, &page)
		all.Meta = page.Meta
		for _, a := range page.Accounts {
			if !seen[a.ID] {
				seen[a.ID] = true
				all.Accounts = append(all.Accounts, a)
			}
		}
		return len(page.Accounts) == accountsPerPage, err
	}

	full, err := add("", 0)
	if err != nil || !full {
		return all, err
	}
	// Old servers sort the accounts only for an offset other than 0, so their first page has
	// any of them. The pages therefore start again at 1, and what they miss is asked for by name.
	for offset := 1; full; offset += accountsPerPage {
		full, err = add("", offset)
		if err != nil {
			return all, err
		}
	}
	var names jsz
	if err := c.Ask(ctx, serverID, "JSZ", jszRequest{Accounts: true, Limit: math.MaxInt32}, &names); err != nil {
		return all, err
	}
	for _, a := range names.Accounts {
		if seen[a.ID] {
			continue
		}
		if _, err := add(a.ID, 0); err != nil {
			return all, err
		}
	}
	return all, nil
}
