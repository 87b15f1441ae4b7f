package source

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/natscout/natscout/discovery/dns"
	"github.com/natscout/natscout/internal/address"
)

func openHost(_ *environment, u *url.URL) (Source, error) {
	opts, err := dnsOptions(u)
	if err != nil {
		return Source{}, err
	}
	return Source{Backend: dns.Host(u.Host, opts...)}, nil
}

func openSRV(_ *environment, u *url.URL) (Source, error) {
	opts, err := dnsOptions(u)
	if err != nil {
		return Source{}, err
	}
	if strings.Contains(u.Host, ":") {
		return Source{}, errors.New("takes a name without a port: SRV records hold the ports, and ?server= names a DNS server")
	}
	return Source{Backend: dns.SRV(u.Host, opts...)}, nil
}

func dnsOptions(u *url.URL) ([]dns.Option, error) {
	p := newParams(u)
	server, scheme, path := p.text("server"), p.serverScheme(), p.text("path")
	opts := []dns.Option{
		dns.Scheme(scheme),
		dns.Path(path),
		dns.Profile(p.text("profile")),
		dns.PollEvery(p.duration("poll_every")),
		dns.RequestTimeout(p.duration("request_timeout")),
	}
	if path != "" && scheme != address.WS && scheme != address.WSS {
		p.fail("path", "needs scheme=ws or scheme=wss")
	}
	if err := p.check(); err != nil {
		return nil, err
	}
	switch {
	case u.User != nil:
		return nil, errors.New("takes no credentials")
	case u.Path != "" && u.Path != "/":
		return nil, errors.New("takes no path: the name to look up follows the //, and ?path= sets a WebSocket path")
	}
	if _, err := hostPort(u.Host, ""); err != nil {
		return nil, err
	}
	if server == "" {
		return opts, nil
	}
	server, err := hostPort(server, "53")
	if err != nil {
		return nil, fmt.Errorf("the parameter server: %w", err)
	}
	return append(opts, dns.Resolver(&net.Resolver{
		PreferGo: true,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server)
		},
	})), nil
}
