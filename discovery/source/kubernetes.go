package source

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/natscout/natscout/discovery/kubernetes"
	"github.com/natscout/natscout/internal/kubeapi"
)

func openKubernetes(env *environment, u *url.URL) (Source, error) {
	p := newParams(u)
	port := strings.ToLower(p.text("port"))
	opts := []kubernetes.Option{
		kubernetes.Port(port),
		kubernetes.Scheme(p.serverScheme()),
		kubernetes.Profile(p.text("profile")),
		kubernetes.TLSName(p.text("tls_name")),
		kubernetes.RereadEvery(p.duration("reread_every")),
		kubernetes.RequestTimeout(p.duration("request_timeout")),
	}
	server := apiServer{files: tlsParams(p), tokenFile: p.text("token_file")}
	if err := p.check(); err != nil {
		return Source{}, err
	}
	names := strings.Split(strings.ToLower(strings.Trim(u.Path, "/")), "/")
	if len(names) != 2 {
		return Source{}, errors.New("must name a namespace and a Service: write kubernetes:///namespace/service, with three slashes unless it names an API server")
	}
	namespace, service := names[0], names[1]
	if err := cmp.Or(kubeapi.CheckName("namespace", namespace), kubeapi.CheckName("Service", service), kubeapi.CheckPort(port)); err != nil {
		return Source{}, err
	}

	if err := server.locate(u, kubeapi.Pod{Getenv: env.text, Dir: env.accountDir}); err != nil {
		return Source{}, err
	}
	cfg, err := server.files.load(env)
	if err != nil {
		return Source{}, err
	}
	client, err := kubeapi.NewClient(cfg, server.tokenFile)
	if err != nil {
		return Source{}, err
	}
	opts = append(opts, kubernetes.APIServer(server.scheme+"://"+server.hostPort, client))
	return Source{
		Backend: withPlace(kubernetes.New(namespace, service, opts...), "at "+server.hostPort),
		Close: func() error {
			client.CloseIdleConnections()
			return nil
		},
	}, nil
}

// apiServer says where a Kubernetes API server is, and how to log in to it.
type apiServer struct {
	scheme, hostPort string
	files            registryTLS
	tokenFile        string
}

// locate sets the address. The pod's CA and token apply only if u has no host,
// so that the token goes to no other server than its own.
func (s *apiServer) locate(u *url.URL, pod kubeapi.Pod) (err error) {
	host, defaultPort := u.Host, "443"
	s.scheme = "https"
	switch {
	case u.User != nil:
		return errors.New("takes no credentials: use the parameter token_file, or cert and key")
	case strings.HasSuffix(u.Scheme, "+http"):
		if s.files != (registryTLS{}) {
			return errors.New("cannot have TLS parameters: write kubernetes:// for TLS")
		}
		s.scheme, host, defaultPort = "http", cmp.Or(host, "127.0.0.1"), "8001" // where kubectl proxy listens
	case host == "":
		if host, err = pod.APIServer(); err != nil {
			return fmt.Errorf("%w: name the API server, or run kubectl proxy and write kubernetes+http://", err)
		}
		s.files.caFile = cmp.Or(s.files.caFile, pod.CAFile())
		if s.tokenFile == "" && s.files.certFile == "" {
			if s.tokenFile, err = pod.TokenFile(); err != nil {
				return err
			}
		}
	}
	if s.hostPort, err = hostPort(host, defaultPort); err != nil {
		return fmt.Errorf("the API server's address: %w", err)
	}
	return nil
}
