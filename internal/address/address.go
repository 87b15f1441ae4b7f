// Package address parses the URL of a NATS server.
package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/natscout/natscout/internal/text"
)

// MaxLength is the length of the longest URL, in bytes. It leaves room for a
// token or a password of several kilobytes.
const MaxLength = 8 << 10

// The schemes of a server URL.
const (
	NATS = "nats"
	TLS  = "tls"
	WS   = "ws"
	WSS  = "wss"
)

var defaultPorts = map[string]string{NATS: "4222", TLS: "4222", WS: "80", WSS: "443"}

// IsScheme reports whether s, in lower case, is a scheme of a server URL.
func IsScheme(s string) bool { return defaultPorts[s] != "" }

// Address is a server URL in canonical form.
type Address struct {
	Scheme string
	Bare   bool   // no scheme was written
	Host   string // lower case, without brackets; a final dot is kept
	Port   string
	Path   string // escaped; WebSocket only
	Query  string // escaped; WebSocket only
	User   *url.Userinfo
}

// Parse reads a URL or a bare address. Its errors name the URL without the
// secrets in it.
func Parse(raw string) (Address, error) {
	a, err := parse(strings.TrimSpace(raw))
	if err != nil {
		return Address{}, fmt.Errorf(`server URL "%s": %w`, text.Excerpt(Redact(raw)), err)
	}
	return a, nil
}

func parse(raw string) (Address, error) {
	switch {
	case raw == "":
		return Address{}, errors.New("is empty")
	case len(raw) > MaxLength:
		return Address{}, fmt.Errorf("is longer than %d bytes", MaxLength)
	case !text.Printable(raw):
		return Address{}, errors.New("has a control character")
	}

	scheme, rest, found := strings.Cut(raw, "://")
	if !found {
		scheme, rest = NATS, raw
	}
	a := Address{Scheme: strings.ToLower(scheme), Bare: !found}
	if !IsScheme(a.Scheme) {
		return Address{}, errors.New("the scheme must be nats, tls, ws or wss")
	}

	authority, tail := rest, ""
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		authority, tail = rest[:i], rest[i:]
	}
	if strings.Contains(tail, "@") {
		// This is most likely a password with a slash in it. Parsing further would
		// take the start of that password for the host, and the rest for a path.
		return Address{}, errors.New("has an @ after its host: percent-encode special characters in credentials, paths and queries")
	}
	if i := strings.LastIndexByte(authority, '@'); i >= 0 {
		u, err := url.Parse("//" + authority[:i] + "@host")
		if err != nil { // It is not wrapped, since it quotes the credentials.
			return Address{}, errors.New("special characters in its credentials must be percent-encoded")
		}
		a.User, authority = u.User, authority[i+1:]
	}
	if err := a.setHostPort(authority); err != nil {
		return Address{}, err
	}
	return a, a.setPath(tail)
}

func (a *Address) setHostPort(s string) error {
	host, port := s, ""
	if i := strings.LastIndexByte(s, ':'); i > strings.LastIndexByte(s, ']') {
		host, port = s[:i], s[i+1:]
	}

	switch {
	case host == "":
		return errors.New("has no host")
	case host[0] == '[' && host[len(host)-1] == ']':
		ip, err := netip.ParseAddr(strings.Replace(host[1:len(host)-1], "%25", "%", 1))
		if err != nil || !ip.Is6() || strings.ContainsFunc(ip.Zone(), notInHostName) {
			return errors.New("the host is not a valid IPv6 address")
		}
		a.Host = ip.Unmap().String()
	case strings.Contains(host, ":"):
		return errors.New("has too many colons: an IPv6 address goes in brackets")
	case len(host) > 254 || strings.ContainsFunc(host, notInHostName):
		return errors.New("the host is not a valid name or address")
	default:
		a.Host = strings.ToLower(host)
	}

	if port == "" {
		a.Port = defaultPorts[a.Scheme]
		return nil
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || n == 0 {
		return errors.New("the port must be a number from 1 to 65535")
	}
	a.Port = strings.TrimLeft(port, "0")
	return nil
}

func notInHostName(r rune) bool {
	return !isLowerHostChar(r) && (r < 'A' || r > 'Z')
}

func isLowerHostChar(r rune) bool {
	return 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || r == '.' || r == '-' || r == '_'
}

func (a *Address) setPath(tail string) error {
	if tail == "" || tail == "/" {
		return nil
	}
	if !a.WebSocket() {
		return errors.New("only a ws or wss URL can have a path or a query")
	}
	u, err := url.Parse("//host" + tail)
	if err != nil || strings.ContainsAny(tail, "# ") {
		return errors.New("special characters in its path and query must be percent-encoded")
	}
	a.Path, a.Query = u.EscapedPath(), u.RawQuery
	if strings.Trim(a.Path, "/") == "" {
		a.Path = ""
	}
	return nil
}

// WebSocket reports whether the scheme is ws or wss.
func (a Address) WebSocket() bool { return a.Scheme == WS || a.Scheme == WSS }

// Secure reports whether the scheme requires TLS.
func (a Address) Secure() bool { return a.Scheme == TLS || a.Scheme == WSS }

// Secured returns the same endpoint under the scheme that requires TLS.
func (a Address) Secured() Address {
	if a.WebSocket() {
		a.Scheme = WSS
	} else {
		a.Scheme = TLS
	}
	return a
}

// IsIP reports whether the host is an address and not a name.
func (a Address) IsIP() bool {
	_, err := netip.ParseAddr(a.Host)
	return err == nil
}

// HostPort returns the endpoint as [net.Dial] takes it.
func (a Address) HostPort() string { return net.JoinHostPort(a.Host, a.Port) }

// WithoutFinalDot returns a with its host as certificates and HTTP headers name
// it. The dot matters only to a resolver, which then skips its search list.
func (a Address) WithoutFinalDot() Address {
	a.Host = strings.TrimSuffix(a.Host, ".")
	return a
}

// String returns the canonical URL, without credentials.
func (a Address) String() string {
	s := a.Scheme + "://" + strings.Replace(a.HostPort(), "%", "%25", 1) + a.Path
	if a.Query != "" {
		s += "?" + a.Query
	}
	return s
}

// Key returns what identifies the endpoint, whether it is used with TLS or not.
// Registrations are named by it, so its form must not change.
func (a Address) Key() string {
	if a.WebSocket() {
		return "ws://" + a.HostPort() + strings.TrimRight(a.Path, "/")
	}
	return a.HostPort()
}
