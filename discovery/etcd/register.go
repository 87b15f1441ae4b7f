package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/register"
	"github.com/natscout/natscout/internal/text"
)

// Register keeps one server's record at prefix/ID, under a lease, until ctx
// ends, and then revokes the lease. It restores the record after a lost lease,
// a deleted key or a restart of etcd; r.OnChange hears of such failures. The
// client needs read and write access to the key.
//
// If two registrations have one ID, the later takes the key over. The earlier
// leaves it alone, reports [discovery.StateUnknown], and takes the key again
// only if it falls vacant.
//
// An invalid registration, such as one with credentials, is refused at once
// with [discovery.ErrMisconfigured]. Otherwise the result is nil, unless the
// record could not be removed and is left to expire.
func Register(ctx context.Context, client *clientv3.Client, prefix string, r discovery.Registration) error {
	if err := checkPlace(client, prefix); err != nil {
		return fmt.Errorf("%w: %w", discovery.ErrMisconfigured, err)
	}
	r, err := register.Prepare(r)
	if err != nil {
		return err
	}
	seconds := int64((r.TTL-1)/time.Second) + 1
	return register.Run(ctx, r, &leasedKey{client: client, key: directory(prefix) + r.ID, seconds: seconds})
}

var errTakenOver = errors.New("another registration has taken the key over")

// leasedKey is the [register.Store] for etcd.
type leasedKey struct {
	client  *clientv3.Client
	key     string
	seconds int64

	lease   clientv3.LeaseID
	claimed bool // the key has been ours, so any other lease on it is a successor's
}

func (k *leasedKey) Keep(ctx context.Context, s discovery.Server) error {
	record, err := discovery.MarshalRecord(s)
	if err != nil {
		return err
	}
	if err := k.renew(ctx); err != nil {
		return k.failed("renew the lease of", err)
	}
	if err := k.write(ctx, string(record)); err != nil {
		return k.failed("write", err)
	}
	return nil
}

// renew extends the lease, or gets a new one if etcd no longer knows it.
func (k *leasedKey) renew(ctx context.Context) error {
	if k.lease != clientv3.NoLease {
		if _, err := k.client.KeepAliveOnce(ctx, k.lease); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return err
		}
	}
	granted, err := k.client.Grant(ctx, k.seconds)
	if err == nil {
		k.lease = granted.ID
	}
	return err
}

// write stores record unless it is there already: every write wakes every
// client that watches the prefix.
func (k *leasedKey) write(ctx context.Context, record string) error {
	for {
		got, err := k.client.Get(ctx, k.key)
		if err != nil {
			return err
		}
		var revision int64 // 0 compares equal to a missing key
		if len(got.Kvs) > 0 {
			kv := got.Kvs[0]
			switch holder := clientv3.LeaseID(kv.Lease); {
			case holder == k.lease && string(kv.Value) == record:
				k.claimed = true
				return nil
			case holder != k.lease && holder != clientv3.NoLease && k.claimed:
				return errTakenOver
			}
			revision = kv.ModRevision
		}
		put, err := k.client.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(k.key), "=", revision)).
			Then(clientv3.OpPut(k.key, record, clientv3.WithLease(k.lease))).
			Commit()
		if err != nil {
			return err
		}
		if put.Succeeded {
			k.claimed = true
			return nil
		}
	}
}

func (k *leasedKey) Withdraw(ctx context.Context, _ discovery.Server, _ error) error {
	return k.Remove(ctx)
}

// Remove revokes the lease, which deletes the key only if it is still ours.
func (k *leasedKey) Remove(ctx context.Context) error {
	if k.lease == clientv3.NoLease {
		return nil
	}
	if _, err := k.client.Revoke(ctx, k.lease); err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return k.failed("revoke the lease of", err)
	}
	k.lease = clientv3.NoLease
	return nil
}

func (k *leasedKey) failed(action string, err error) error {
	return fmt.Errorf("etcd at %s: %s %s: %w", endpoints(k.client), action, text.Excerpt(k.key), err)
}
