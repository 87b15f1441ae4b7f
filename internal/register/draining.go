package register

import (
	"context"
	"maps"

	"github.com/natscout/natscout/discovery"
)

// MarkLabel is the label that a marked record is read with. Its value is the ID that the
// server had at its drain, so a server with another ID has restarted since.
const MarkLabel = "natscout_drained"

// Marked returns s as draining, with [MarkLabel].
func Marked(s discovery.Server, serverID string) discovery.Server {
	labels := map[string]string{}
	maps.Copy(labels, s.Labels)
	labels[MarkLabel] = serverID
	s.Draining, s.Labels = true, labels
	return s
}

// SetMark marks each record of s's address as draining in the registry behind b, for the server
// with that ID. It reports whether there is such a record, which there is not for a backend that
// is no registry. An empty ID takes the mark back, and then only a marked record counts. It may be
// repeated. A record that is draining of its own accord stays so.
//
// A registration keeps the mark through its renewals, and drops it when the server restarts. A
// record that was written by hand has it until it is taken back or the record is written again.
func SetMark(ctx context.Context, b discovery.Backend, s discovery.Server, serverID string) (found bool, err error) {
	switch b := b.(type) {
	case interface {
		SetMark(ctx context.Context, key, serverID string) (bool, error)
	}:
		return b.SetMark(ctx, s.Key(), serverID)
	case interface{ Unwrap() discovery.Backend }:
		return SetMark(ctx, b.Unwrap(), s, serverID)
	}
	return false, nil
}
