package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/natscout/natscout/internal/text"
)

// newEtcdClient returns a client that connects and logs in on its first request.
func newEtcdClient(cfg clientv3.Config) (client *clientv3.Client, closeClient func() error, err error) {
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = 100*time.Millisecond, 3*time.Second // gRPC's own grows to two minutes
	cfg.Logger, cfg.DialOptions = zap.NewNop(), []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: cfg.DialTimeout}),
		grpc.WithChainUnaryInterceptor(reportDialErrors),
	}
	user, password := cfg.Username, cfg.Password
	cfg.Username, cfg.Password, cfg.DialTimeout = "", "", 0 // with these, clientv3.New would wait for etcd

	base, err := clientv3.New(cfg)
	if err != nil {
		return nil, nil, err
	}
	if user == "" {
		return base, base.Close, nil
	}

	// The client starts with a token that etcd refuses. It then logs in under
	// the request's context, as it does after any expiry.
	cfg.Token = "none"
	client, err = clientv3.New(cfg)
	if err != nil {
		return nil, nil, errors.Join(err, base.Close())
	}
	client.Token, client.Username, client.Password = "", user, password
	client.Auth = base.Auth // etcd 3.4 refuses a login that carries an expired token
	return client, func() error { return errors.Join(client.Close(), base.Close()) }, nil
}

// reportDialErrors keeps gRPC's reason for having no connection, such as a bad
// certificate, which etcd's client would reduce to "context deadline exceeded".
// It also ends a read as soon as every endpoint has failed to connect, since the
// caller often gives up before the request's timeout.
func reportDialErrors(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	read := method == "/etcdserverpb.KV/Range"
	if read {
		opts = append(slices.Clip(opts), grpc.WaitForReady(false))
	}
	err := invoke(ctx, method, request, reply, conn, opts...)
	switch s := status.Convert(err); {
	case read && s.Code() == codes.Unavailable && conn.GetState() == connectivity.TransientFailure:
		// Without a gRPC status, the client does not retry it.
		cause := strings.Trim(strings.TrimPrefix(s.Message(), "connection error: desc = "), `"`)
		return errors.New(text.Excerpt(strings.TrimPrefix(cause, "transport: ")))
	case s.Code() == codes.DeadlineExceeded:
		if _, cause, ok := strings.Cut(s.Message(), "latest balancer error: "); ok {
			return fmt.Errorf("%w: %s", context.DeadlineExceeded, text.Excerpt(cause))
		}
	}
	return err
}
