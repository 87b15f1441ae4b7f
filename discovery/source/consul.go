package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/internal/text"
)

func (env environment) openConsul(u *url.URL) (Source, error) {
	p := paramsOf(u)
	tags, datacenter := p.list("tag"), p.text("dc")
	opts := []consul.Option{
		consul.Tags(tags...),
		consul.Datacenter(datacenter),
		consul.Filter(p.text("filter")),
		consul.TaggedAddress(p.text("tagged_address")),
		consul.AllowStale(p.duration("allow_stale")),
		consul.RereadEvery(p.duration("reread_every")),
		consul.RequestTimeout(p.duration("request_timeout")),
	}
	agent := &consulAgent{
		namespace: cmp.Or(p.text("namespace"), env(api.HTTPNamespaceEnvName)),
		partition: cmp.Or(p.text("partition"), env(api.HTTPPartitionEnvName)),
		token:     p.text("token"),
		tokenFile: p.text("token_file"),
	}
	files := tlsParams(p)
	if err := p.done(); err != nil {
		return Source{}, err
	}
	service := strings.Trim(u.Path, "/")
	if service == "" || strings.Contains(service, "/") {
		return Source{}, errors.New("must name one service: write consul://host:8500/service")
	}
	if agent.token == "" && agent.tokenFile == "" {
		agent.token, agent.tokenFile = env(api.HTTPTokenEnvName), env(api.HTTPTokenFileEnvName)
	}
	if _, err := agent.currentToken(); err != nil {
		return Source{}, err
	}

	client, err := env.consulClient(u, agent, files)
	if err != nil {
		return Source{}, err
	}
	place := "at " + agent.address
	if len(tags) > 0 {
		place = "tagged " + strings.Join(tags, ",") + " " + place
	}
	return Source{
		Backend: qualified(consul.New(client, service, opts...), place),
		Register: func(ctx context.Context, r discovery.Registration) error {
			if datacenter != "" {
				return fmt.Errorf("%w: a Consul agent registers in its own datacenter: leave out the parameter dc", discovery.ErrMisconfigured)
			}
			return consul.Register(ctx, client, service, r, consul.RegisterTags(tags...))
		},
		Close: func() error {
			agent.transport.CloseIdleConnections()
			return nil
		},
	}, nil
}

func (env environment) consulClient(u *url.URL, agent *consulAgent, files registryTLS) (*api.Client, error) {
	secure, err := env.flag(api.HTTPSSLEnvName, false)
	if err != nil {
		return nil, err
	}
	verify, err := env.flag(api.HTTPSSLVerifyEnvName, true)
	if err != nil {
		return nil, err
	}
	secure = secure || strings.HasSuffix(u.Scheme, "+tls") || files != registryTLS{}

	dialer := &net.Dialer{KeepAlive: 10 * time.Second}
	agent.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: dialer.DialContext, IdleConnTimeout: time.Minute}
	cfg := &api.Config{
		Scheme: "http",
		// A redirect would take the token to another host.
		HttpClient: &http.Client{Transport: agent, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
		Token:      "none", // keeps the client from reading the process's token file; agent replaces it
		HttpAuth:   env.consulBasicAuth(u),
		Namespace:  agent.namespace,
		Partition:  agent.partition,
	}

	addr, place := u.Host, "the agent's address"
	if addr == "" {
		addr, place = cmp.Or(strings.TrimSpace(env(api.HTTPAddrEnvName)), "127.0.0.1"), api.HTTPAddrEnvName
	}
	switch scheme, rest, bare := cutScheme(addr); {
	case scheme == "unix":
		cfg.Address, agent.transport.Proxy = "localhost", nil
		agent.address = rest
		agent.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", rest)
		}
	case bare || scheme == "http" || scheme == "https":
		secure = secure || scheme == "https"
		host, prefix, _ := strings.Cut(rest, "/")
		if cfg.Address, err = hostPort(host, consulPort(scheme, secure)); err != nil {
			return nil, fmt.Errorf("%s: %w", place, err)
		}
		agent.address = cfg.Address
		cfg.PathPrefix = strings.TrimSuffix("/"+prefix, "/")
	default:
		return nil, fmt.Errorf("%s: the scheme must be http, https or unix", place)
	}

	if secure {
		cfg.Scheme = "https"
		agent.transport.TLSClientConfig, err = files.or(registryTLS{
			caFile: env(api.HTTPCAFile), caDir: env(api.HTTPCAPath),
			certFile: env(api.HTTPClientCert), keyFile: env(api.HTTPClientKey),
			serverName: env(api.HTTPTLSServerName), skipVerify: !verify,
		}).config()
		if err != nil {
			return nil, err
		}
	}
	return api.NewClient(cfg)
}

// consulPort returns the port of an address that has none. A web URL in
// CONSUL_HTTP_ADDR has the web's, as it does for the consul command.
func consulPort(scheme string, secure bool) string {
	switch web := scheme == "http" || scheme == "https"; {
	case web && secure:
		return "443"
	case web:
		return "80"
	case secure:
		return "8501"
	}
	return "8500"
}

func (env environment) consulBasicAuth(u *url.URL) *api.HttpBasicAuth {
	if u.User != nil {
		password, _ := u.User.Password()
		return &api.HttpBasicAuth{Username: u.User.Username(), Password: password}
	}
	if user, password, _ := strings.Cut(env(api.HTTPAuthEnvName), ":"); user != "" {
		return &api.HttpBasicAuth{Username: user, Password: password}
	}
	return nil
}

// consulAgent carries requests to an agent. It reads the token file for each,
// so that the token can rotate, and takes out what Consul's client has put in
// from the process's environment, which need not be the table's.
type consulAgent struct {
	transport            *http.Transport
	address              string // host:port, or a socket's path
	token, tokenFile     string
	namespace, partition string
}

func (a *consulAgent) RoundTrip(r *http.Request) (*http.Response, error) {
	token, err := a.currentToken()
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, err
	}
	r = r.Clone(r.Context())
	r.Header.Del("X-Consul-Token")
	if token != "" {
		r.Header.Set("X-Consul-Token", token)
	}
	query := r.URL.Query()
	if a.namespace == "" {
		query.Del("ns")
	}
	if a.partition == "" {
		query.Del("partition")
	}
	r.URL.RawQuery = query.Encode()
	return a.transport.RoundTrip(r)
}

func (a *consulAgent) currentToken() (string, error) {
	var stored []byte
	if a.tokenFile != "" {
		var err error
		if stored, err = os.ReadFile(a.tokenFile); err != nil {
			return "", fmt.Errorf("the Consul token file: %s", text.Excerpt(err.Error()))
		}
	}
	token := cmp.Or(strings.TrimSpace(string(text.Decode(stored))), strings.TrimSpace(a.token))
	if !text.Printable(token) {
		return "", errors.New("the Consul token has a control character")
	}
	return token, nil
}
