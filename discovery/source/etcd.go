package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/etcd"
)

func openEtcd(env *environment, u *url.URL) (Source, error) {
	p := newParams(u)
	opts := []etcd.Option{
		etcd.RequestTimeout(cmp.Or(p.duration("request_timeout"), env.duration("ETCDCTL_COMMAND_TIMEOUT"))),
		etcd.RereadEvery(p.duration("reread_every")),
	}
	prefix, files := p.text("prefix"), tlsParams(p)
	if err := p.check(); err != nil {
		return Source{}, err
	}
	if prefix != "" && u.Path != "" && u.Path != "/" {
		return Source{}, errors.New("has both a path and the parameter prefix")
	}
	if prefix == "" && strings.Trim(u.Path, "/") == "" {
		return Source{}, errors.New("names no prefix: write etcd://host:2379/prefix")
	}
	prefix = cmp.Or(prefix, u.Path)

	cfg := clientv3.Config{
		DialTimeout:          cmp.Or(env.duration("ETCDCTL_DIAL_TIMEOUT"), 5*time.Second),
		DialKeepAliveTime:    cmp.Or(env.duration("ETCDCTL_KEEPALIVE_TIME"), 10*time.Second),
		DialKeepAliveTimeout: cmp.Or(env.duration("ETCDCTL_KEEPALIVE_TIMEOUT"), 5*time.Second),
		MaxCallSendMsgSize:   env.size("ETCDCTL_MAX_REQUEST_BYTES"),
		MaxCallRecvMsgSize:   env.size("ETCDCTL_MAX_RECV_BYTES"),
	}
	if err := cmp.Or(setEtcdTransport(&cfg, env, u, files), setEtcdLogin(&cfg, env, u)); err != nil {
		return Source{}, err
	}
	client, closeClient, err := newEtcdClient(cfg)
	if err != nil {
		return Source{}, err
	}
	return Source{
		Backend: withPlace(etcd.New(client, prefix, opts...), "at "+strings.Join(cfg.Endpoints, ",")),
		Register: func(ctx context.Context, r discovery.Registration) error {
			return etcd.Register(ctx, client, prefix, r)
		},
		Close: sync.OnceValue(closeClient),
	}, nil
}

// setEtcdTransport sets the endpoints and their TLS.
func setEtcdTransport(cfg *clientv3.Config, env *environment, u *url.URL, files registryTLS) (err error) {
	list, place := u.Host, "endpoint"
	if list == "" {
		env.refuse("ETCDCTL_DISCOVERY_SRV", "name the endpoints in the URL, or in ETCDCTL_ENDPOINTS alone")
		list, place = env.text("ETCDCTL_ENDPOINTS"), "ETCDCTL_ENDPOINTS: endpoint"
	}
	if list == "" {
		env.refuse("ETCDCTL_ENDPOINT", "set ETCDCTL_ENDPOINTS")
		env.refuse("ETCDCTL_PEERS", "set ETCDCTL_ENDPOINTS")
		list = "127.0.0.1"
	}
	secure, plain := strings.HasSuffix(u.Scheme, "+tls") || files != registryTLS{}, false
	for i, entry := range strings.Split(list, ",") {
		scheme, endpoint, bare := cutScheme(strings.TrimSpace(entry))
		switch {
		case bare || scheme == "http" || scheme == "https":
			if endpoint, err = hostPort(strings.TrimSuffix(endpoint, "/"), "2379"); err != nil {
				return fmt.Errorf("%s %d: %w", place, i+1, err)
			}
		case (scheme == "unix" || scheme == "unixs") && endpoint != "":
			endpoint = scheme + "://" + endpoint
		default:
			return fmt.Errorf("%s %d: the scheme must be http or https, or unix or unixs with a path", place, i+1)
		}
		cfg.Endpoints = append(cfg.Endpoints, endpoint)
		secure, plain = secure || scheme == "https" || scheme == "unixs", plain || scheme == "http"
	}

	tlsOnly := !env.flag("ETCDCTL_INSECURE_TRANSPORT", true)
	files = files.withDefaults(registryTLS{
		caFile: env.text("ETCDCTL_CACERT"), certFile: env.text("ETCDCTL_CERT"), keyFile: env.text("ETCDCTL_KEY"),
		skipVerify: env.flag("ETCDCTL_INSECURE_SKIP_TLS_VERIFY", false),
	})
	switch {
	case plain && secure:
		return errors.New("TLS is asked for, but ETCDCTL_ENDPOINTS has an http:// endpoint")
	case plain && tlsOnly:
		return errors.New("ETCDCTL_INSECURE_TRANSPORT asks for TLS, but ETCDCTL_ENDPOINTS has an http:// endpoint")
	case plain:
		return nil
	}
	if files.caFile == "" {
		env.refuse("ETCDCTL_CA_FILE", "set ETCDCTL_CACERT")
	}
	if files.certFile == "" {
		env.refuse("ETCDCTL_CERT_FILE", "set ETCDCTL_CERT")
		env.refuse("ETCDCTL_KEY_FILE", "set ETCDCTL_KEY")
	}
	// As with etcdctl, certificates turn TLS on for endpoints without a scheme.
	if secure || tlsOnly || files != (registryTLS{}) {
		cfg.TLS, err = files.load(env)
	}
	return err
}

// setEtcdLogin sets the user and the password, or the token.
func setEtcdLogin(cfg *clientv3.Config, env *environment, u *url.URL) error {
	user, password := env.text("ETCDCTL_USER"), env.text("ETCDCTL_PASSWORD")
	if u.User != nil {
		written, _ := u.User.Password()
		user, password = u.User.Username(), cmp.Or(written, password)
	} else {
		cfg.Token = strings.TrimSpace(env.text("ETCDCTL_AUTH_JWT_TOKEN"))
		if password == "" {
			user, password, _ = strings.Cut(user, ":")
		}
	}
	switch {
	case user != "" && cfg.Token != "":
		return errors.New("ETCDCTL_AUTH_JWT_TOKEN conflicts with ETCDCTL_USER: set only one")
	case user != "" && password == "":
		return errors.New("the etcd user has no password: set ETCDCTL_PASSWORD")
	case user == "" && password != "":
		return errors.New("the etcd password has no user: set ETCDCTL_USER")
	case user == "" && cfg.Token == "":
		env.refuse("ETCDCTL_USERNAME", "set ETCDCTL_USER")
	}
	cfg.Username, cfg.Password = user, password
	return nil
}
