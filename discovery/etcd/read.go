package etcd

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/internal/register"
	"github.com/natscout/natscout/internal/text"
)

// pageSize is the most keys that one request fetches.
const pageSize = 2000

// read fetches the list. The read is linearizable, so a member that has lost its
// quorum returns an error and not an old list.
func (b *backend) read(ctx context.Context) (snapshot, error) {
	var snap snapshot
	for from := b.dir(); ; {
		page, err := b.readPage(ctx, from, snap.revision)
		if err != nil {
			return snapshot{}, fmt.Errorf("read %s: %w", text.Excerpt(b.dir()), err)
		}
		if page.Count > b.maxKeys { // Count includes the later pages.
			return snapshot{}, b.tooManyKeys(page.Count)
		}
		if snap.revision == 0 {
			snap.revision = page.Header.Revision
		}
		for _, kv := range page.Kvs {
			snap.records = append(snap.records, parseRecord(kv))
		}
		if !page.More || len(page.Kvs) == 0 {
			return snap, nil
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
}

// Records returns each listed server with its key, for [register.Records].
func (b *backend) Records(ctx context.Context) ([]register.Record, error) {
	snap, err := b.read(ctx)
	if err != nil {
		return nil, err
	}
	var records []register.Record
	for _, r := range snap.records {
		if r.err == nil {
			records = append(records, register.Record{Server: r.server, Registry: register.Etcd, ID: r.key})
		}
	}
	return records, nil
}

// readPage fetches keys of the list from a given one on. Revision 0 is the newest.
func (b *backend) readPage(ctx context.Context, from string, revision int64) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.client.Get(ctx, from,
		clientv3.WithRange(clientv3.GetPrefixRangeEnd(b.dir())), clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
}

func (b *backend) tooManyKeys(keys int64) error {
	return fmt.Errorf("%s holds %d keys, over the limit of %d", text.Excerpt(b.dir()), keys, b.maxKeys)
}
