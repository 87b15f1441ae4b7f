package dial

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/guard"
)

const maxProxyResponse = 16 << 10

// proxy is an HTTP proxy that is ready to dial.
type proxy struct {
	hostPort      string
	tls           *tls.Config // nil for http
	authorization string
}

// parseProxy returns nil for no proxy. Its errors quote nothing of the URL.
func parseProxy(s *discovery.Proxy) (*proxy, error) {
	if s == nil || *s == (discovery.Proxy{}) {
		return nil, nil //nolint:nilnil // no proxy
	}
	u, err := parseProxyURL(strings.TrimSpace(s.URL))
	if err != nil {
		return nil, err
	}
	p := &proxy{hostPort: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))}
	if u.Scheme == "https" {
		p.hostPort = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
		p.tls = cmp.Or(s.TLS.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
		p.tls.ServerName, p.tls.NextProtos = cmp.Or(p.tls.ServerName, u.Hostname()), withoutHTTP2(p.tls.NextProtos)
	} else if s.TLS != nil {
		return nil, errors.New("TLS is set, but the URL is not https")
	}

	user, password := s.User, s.Password
	if u.User != nil {
		if user+password != "" {
			return nil, errors.New("the URL has credentials, and User or Password is set too")
		}
		user = u.User.Username()
		password, _ = u.User.Password()
	}
	if strings.Contains(user, ":") {
		return nil, errors.New("the user has a colon, which Basic authentication cannot carry")
	}
	if user+password != "" {
		p.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
	}
	return p, nil
}

func parseProxyURL(raw string) (*url.URL, error) {
	if !strings.Contains(raw, "://") {
		raw = "http://" + raw
	}
	u, err := url.Parse(raw)
	switch {
	case err != nil:
		return nil, errors.New("the URL is malformed: check its port, and percent-encode special characters in its credentials")
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the URL's scheme must be http or https")
	case u.Hostname() == "":
		return nil, errors.New("the URL has no host")
	case u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the URL has a path or a query: percent-encode special characters in its credentials")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16); err != nil || port == 0 {
		return nil, errors.New("the URL's port must be a number from 1 to 65535")
	}
	return u, nil
}

// tunnel asks the proxy at the other end of the socket for the link's endpoint.
func (l *Link) tunnel(ctx context.Context) error {
	if l.proxy.tls != nil {
		conn := tls.Client(l.conn, l.proxy.tls)
		l.conn = conn
		if _, err := guard.Call(ctx, func() (struct{}, error) { return struct{}{}, conn.Handshake() }, nil); err != nil {
			return err
		}
	}
	request := fmt.Appendf(nil, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n", l.endpoint)
	if l.proxy.authorization != "" {
		request = fmt.Appendf(request, "Proxy-Authorization: %s\r\n", l.proxy.authorization)
	}
	if _, err := l.conn.Write(append(request, "\r\n"...)); err != nil {
		return err
	}
	for {
		switch status, err := readStatus(l.conn); {
		case err != nil:
			return err
		case status >= http.StatusMultipleChoices:
			return &failover.StatusError{Code: status}
		case status >= http.StatusOK:
			return nil
		}
	}
}

// readStatus reads the head of a response. It goes byte by byte, since what
// follows is the server's. Its errors quote nothing: a peer that echoes would
// put the credentials in them.
func readStatus(conn io.Reader) (int, error) {
	const start = "HTTP/"
	errNotHTTP := errors.New("the peer did not answer as an HTTP proxy does")
	head := make([]byte, 0, maxProxyResponse)
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		switch {
		case len(head) == len(start) && string(head) != start:
			return 0, errNotHTTP
		case len(head) == cap(head):
			return 0, fmt.Errorf("the proxy's response is longer than %d bytes", maxProxyResponse)
		}
		head = head[:len(head)+1]
		if _, err := io.ReadFull(conn, head[len(head)-1:]); errors.Is(err, io.EOF) {
			return 0, fmt.Errorf("the proxy hung up: %w", err)
		} else if err != nil {
			return 0, err
		}
	}
	// Only the status counts. Proxies put headers here that describe a body, which
	// this response cannot have, and net/http refuses some of those.
	var (
		version string
		status  int
	)
	if _, err := fmt.Sscanf(string(head), "%s %d", &version, &status); err != nil || status < 100 || status > 999 {
		return 0, errNotHTTP
	}
	return status, nil
}
