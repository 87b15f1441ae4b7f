package source

import (
	"context"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/natsconn"
)

// Connect is [natsconn.Connect] to the servers that sources names. That is one
// source URL, or anything that [natsconn.ConnectURL] takes, so a deployment can
// change from a fixed list to a registry by changing a variable:
//
//	nc, err := source.Connect(ctx, os.Getenv("NATS_URL"), natsconn.Config{})
//
// The source comes after any backends in cfg. The connection owns the registry's
// client, and releases it when it is closed or gives up. Connections to identical
// sources share one client and one watch.
func Connect(ctx context.Context, sources string, cfg natsconn.Config, opts ...nats.Option) (*natsconn.Conn, error) {
	table := Schemes(nil)
	if table.isServerList(sources) {
		list := func(o *nats.Options) error {
			o.Servers = []string{sources}
			return nil
		}
		return natsconn.Connect(ctx, cfg, append([]nats.Option{list}, opts...)...)
	}

	s, err := table.Open(sources)
	if err != nil {
		return nil, err
	}
	cfg.Backends = append(slices.Clip(cfg.Backends), s.Backend)
	nc, err := natsconn.Connect(ctx, cfg, opts...)
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	// A closed handler would not do: the program may replace it or turn it off.
	go func() {
		closed := nc.StatusChanged(nats.CLOSED)
		if !nc.IsClosed() {
			<-closed
		}
		_ = s.Close()
	}()
	return nc, nil
}

// isServerList reports whether natsconn should read raw. It reads all but the
// URLs of registries, and a scheme by itself, which stands for NATS_URL.
func (t Table) isServerList(raw string) bool {
	if scheme, rest, bare := cutScheme(strings.TrimSpace(raw)); !bare && t[scheme] != nil && strings.Trim(rest, "/") == "" {
		return false
	}
	for entry := range strings.SplitSeq(raw, ",") {
		if scheme, _, _ := cutScheme(strings.TrimSpace(entry)); t[scheme] != nil && !isServerScheme(scheme) {
			return false
		}
	}
	return true
}
