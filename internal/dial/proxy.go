package dial

import (
	"bufio"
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

// maxProxyResponse bounds a proxy's answer to CONNECT.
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
	return awaitTunnel(l.conn)
}

// awaitTunnel reads the proxy's answer. Its errors quote nothing: a peer that echoes would
// put the credentials in them.
func awaitTunnel(conn io.Reader) error {
	src := &byteReader{src: conn}
	for head := bufio.NewReader(src); ; {
		response, err := http.ReadResponse(head, nil) //nolint:bodyclose // To close it would read the server's bytes.
		switch {
		case src.err != nil:
			return src.err
		case err != nil:
			return errors.New("the peer did not answer as an HTTP proxy does")
		case response.StatusCode >= http.StatusMultipleChoices:
			return &failover.StatusError{Code: response.StatusCode}
		case response.StatusCode >= http.StatusOK:
			return nil
		}
	}
}

// byteReader keeps a bufio.Reader from reading beyond the proxy's answer, since what follows
// is the server's.
type byteReader struct {
	src  io.Reader
	read int
	err  error
}

func (r *byteReader) Read(p []byte) (n int, _ error) {
	if r.read == maxProxyResponse {
		r.err = fmt.Errorf("the proxy's response is longer than %d bytes", maxProxyResponse)
		return 0, r.err
	}
	n, r.err = io.ReadFull(r.src, p[:1])
	if errors.Is(r.err, io.EOF) {
		r.err = fmt.Errorf("the proxy hung up: %w", r.err)
	}
	r.read += n
	return n, r.err
}
