package etcd

import (
	"context"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/register"
)

// snapshot is the list as it stood at one revision.
type snapshot struct {
	revision int64
	records  []*record // in the order of their keys
}

// record is one key, with its server or with the reason why its value is not one.
type record struct {
	key    string
	server discovery.Server
	err    error
}

func parseRecord(kv *mvccpb.KeyValue) *record {
	r := &record{key: string(kv.Key)}
	r.server, r.err = discovery.ParseRecord(kv.Value)
	if r.server.Draining {
		if id := markOf(kv.Value).ServerID; id != "" {
			r.server = register.Marked(r.server, id)
		}
	}
	return r
}

// apply brings the snapshot up to date with a watch's events. It skips those
// that a read has covered already.
func (s *snapshot) apply(events []*clientv3.Event) {
	before := s.revision
	for _, e := range events {
		if e.Kv.ModRevision <= before {
			continue
		}
		s.revision = e.Kv.ModRevision
		i, found := slices.BinarySearchFunc(s.records, string(e.Kv.Key), func(r *record, key string) int { return strings.Compare(r.key, key) })
		switch put := e.Type == clientv3.EventTypePut; {
		case put && found:
			s.records[i] = parseRecord(e.Kv)
		case put:
			s.records = slices.Insert(s.records, i, parseRecord(e.Kv))
		case found:
			s.records = slices.Delete(s.records, i, i+1)
		}
	}
}

// report gives the servers to update, and warns of each bad record.
func (s *snapshot) report(ctx context.Context, update func([]discovery.Server)) {
	servers := make([]discovery.Server, 0, len(s.records))
	for _, r := range s.records {
		if r.err != nil {
			discovery.Warn(ctx, &discovery.RecordError{Place: r.key, Err: r.err})
		} else {
			servers = append(servers, r.server.Clone())
		}
	}
	update(servers)
}
