package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/internal/text"
)

func (env environment) openEtcd(u *url.URL) (Source, error) {
	p := paramsOf(u)
	opts := []etcd.Option{etcd.RequestTimeout(p.duration("request_timeout")), etcd.RereadEvery(p.duration("reread_every"))}
	prefix, files := p.text("prefix"), tlsParams(p)
	if err := p.done(); err != nil {
		return Source{}, err
	}
	if prefix != "" && u.Path != "" && u.Path != "/" {
		return Source{}, errors.New("has both a path and the parameter prefix")
	}
	if prefix == "" && strings.Trim(u.Path, "/") == "" {
		return Source{}, errors.New("names no prefix: write etcd://host:2379/prefix")
	}
	prefix = cmp.Or(prefix, u.Path)

	cfg, err := env.etcdConfig(u, files)
	if err != nil {
		return Source{}, err
	}
	user, password, err := env.etcdLogin(u)
	if err != nil {
		return Source{}, err
	}
	client, closeClient, err := newEtcdClient(cfg, user, password)
	if err != nil {
		return Source{}, err
	}
	return Source{
		Backend: qualified(etcd.New(client, prefix, opts...), "at "+strings.Join(cfg.Endpoints, ",")),
		Register: func(ctx context.Context, r discovery.Registration) error {
			return etcd.Register(ctx, client, prefix, r)
		},
		Close: sync.OnceValue(closeClient),
	}, nil
}

func (env environment) etcdConfig(u *url.URL, files registryTLS) (clientv3.Config, error) {
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = 100*time.Millisecond, 3*time.Second // gRPC's own grows to two minutes
	cfg := clientv3.Config{
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		DialOptions: []grpc.DialOption{
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 5 * time.Second}),
			grpc.WithChainUnaryInterceptor(explainTimeout, failReadsFast),
		},
		Logger: zap.NewNop(),
	}

	list, place := u.Host, "endpoint"
	if list == "" {
		list, place = cmp.Or(env("ETCDCTL_ENDPOINTS"), "127.0.0.1"), "ETCDCTL_ENDPOINTS: endpoint"
	}
	secure, plain := strings.HasSuffix(u.Scheme, "+tls") || files != registryTLS{}, false
	for i, entry := range strings.Split(list, ",") {
		scheme, host, bare := cutScheme(strings.TrimSpace(entry))
		if !bare && scheme != "http" && scheme != "https" {
			return cfg, fmt.Errorf("%s %d: the scheme must be http or https", place, i+1)
		}
		endpoint, err := hostPort(strings.TrimSuffix(host, "/"), "2379")
		if err != nil {
			return cfg, fmt.Errorf("%s %d: %w", place, i+1, err)
		}
		cfg.Endpoints = append(cfg.Endpoints, endpoint)
		secure, plain = secure || scheme == "https", plain || scheme == "http"
	}
	if secure && plain {
		return cfg, errors.New("TLS is asked for, but ETCDCTL_ENDPOINTS has an http:// endpoint")
	}

	skipVerify, err := env.flag("ETCDCTL_INSECURE_SKIP_TLS_VERIFY", false)
	if err != nil {
		return cfg, err
	}
	files = files.or(registryTLS{caFile: env("ETCDCTL_CACERT"), certFile: env("ETCDCTL_CERT"), keyFile: env("ETCDCTL_KEY"), skipVerify: skipVerify})
	// As with etcdctl, certificates turn TLS on for endpoints without a scheme.
	if secure || !plain && files != (registryTLS{}) {
		cfg.TLS, err = files.config()
	}
	return cfg, err
}

// explainTimeout keeps gRPC's reason for having no connection, such as a bad
// certificate, which etcd's client would reduce to "context deadline exceeded".
func explainTimeout(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, opts...)
	if s := status.Convert(err); s.Code() == codes.DeadlineExceeded {
		if _, cause, ok := strings.Cut(s.Message(), "latest balancer error: "); ok {
			return fmt.Errorf("%w: %s", context.DeadlineExceeded, text.Excerpt(cause))
		}
	}
	return err
}

// failReadsFast ends a read as soon as every endpoint has failed to connect.
// etcd's client would wait out the request's timeout, by which time whoever
// asked has often given up without learning the cause.
func failReadsFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if method != "/etcdserverpb.KV/Range" {
		return invoke(ctx, method, request, reply, conn, opts...)
	}
	err := invoke(ctx, method, request, reply, conn, append(slices.Clip(opts), grpc.WaitForReady(false))...)
	if s := status.Convert(err); s.Code() == codes.Unavailable && conn.GetState() == connectivity.TransientFailure {
		// Without a gRPC status, the client does not retry it.
		cause := strings.Trim(strings.TrimPrefix(s.Message(), "connection error: desc = "), `"`)
		return errors.New(text.Excerpt(strings.TrimPrefix(cause, "transport: ")))
	}
	return err
}

func (env environment) etcdLogin(u *url.URL) (user, password string, err error) {
	user, password = env("ETCDCTL_USER"), env("ETCDCTL_PASSWORD")
	if u.User != nil {
		written, _ := u.User.Password()
		user, password = u.User.Username(), cmp.Or(written, password)
	} else if password == "" {
		user, password, _ = strings.Cut(user, ":")
	}
	switch {
	case user != "" && password == "":
		return "", "", errors.New("the etcd user has no password: set ETCDCTL_PASSWORD")
	case user == "" && password != "":
		return "", "", errors.New("the etcd password has no user: set ETCDCTL_USER")
	}
	return user, password, nil
}

// newEtcdClient returns a client that connects and logs in on its first request.
func newEtcdClient(cfg clientv3.Config, user, password string) (client *clientv3.Client, closeClient func() error, err error) {
	anonymous, err := clientv3.New(cfg)
	if err != nil {
		return nil, nil, err
	}
	if user == "" {
		return anonymous, anonymous.Close, nil
	}

	// Given a password, clientv3.New waits until it has logged in. Given a
	// token it does not, and when etcd refuses that token, the client logs in
	// under the request's context as it does after any expiry.
	cfg.Token = "none"
	client, err = clientv3.New(cfg)
	if err != nil {
		return nil, nil, errors.Join(err, anonymous.Close())
	}
	client.Token, client.Username, client.Password = "", user, password
	client.Auth = anonymous.Auth // etcd 3.4 refuses a login that carries an expired token
	return client, func() error { return errors.Join(client.Close(), anonymous.Close()) }, nil
}
