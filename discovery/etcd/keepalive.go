package etcd

import (
	"context"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// leaseRenewer renews leases over one stream that it keeps open. A client with a
// password logs in for every stream, which costs etcd a bcrypt hash, and the
// client's KeepAliveOnce opens a stream for each call. Its KeepAlive does not,
// but renews on its own schedule and does not report failures.
type leaseRenewer struct {
	client *clientv3.Client
	stream etcdserverpb.Lease_LeaseKeepAliveClient // nil unless open
	cancel context.CancelFunc                      // ends the stream
}

// renew extends lease. It returns [rpctypes.ErrLeaseNotFound] if the lease has expired.
func (r *leaseRenewer) renew(ctx context.Context, lease clientv3.LeaseID) error {
	// The in-process client of an embedded etcd has no connection.
	if r.client.ActiveConnection() != nil {
		ttl, err := r.renewOnStream(ctx, lease)
		switch {
		case err == nil && ttl > 0:
			return nil
		case err == nil:
			return rpctypes.ErrLeaseNotFound
		}
		r.close()
	}
	// A stream breaks when its member stops or its token expires. That is no
	// failure of the renewal, so the client gets to retry in its usual way.
	_, err := r.client.KeepAliveOnce(ctx, lease)
	return err
}

// renewOnStream opens the stream if need be, and returns the lease's new TTL.
func (r *leaseRenewer) renewOnStream(ctx context.Context, lease clientv3.LeaseID) (ttl int64, err error) {
	var streamCtx context.Context
	if r.stream == nil {
		streamCtx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	// The stream outlives ctx, unless ctx ends during this call.
	stop := context.AfterFunc(ctx, r.cancel)
	defer stop()
	if r.stream == nil {
		r.stream, err = clientv3.RetryLeaseClient(r.client).LeaseKeepAlive(streamCtx)
		if err != nil {
			return 0, err
		}
	}
	if err := r.stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: int64(lease)}); err != nil {
		return 0, err
	}
	resp, err := r.stream.Recv()
	return resp.GetTTL(), err
}

// close ends the stream, if there is one. The next renewal opens another.
func (r *leaseRenewer) close() {
	if r.cancel != nil {
		r.cancel()
	}
	r.stream, r.cancel = nil, nil
}
