package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/guard"
	"github.com/natscout/natscout/internal/websocket"
)

// leafPath is how a hub's WebSocket port tells a leaf node from a client.
const leafPath = "/leafnode"

func checkWebSocket(s discovery.WebSocket) error {
	if _, err := parsePath(s.Path); err != nil {
		return err
	}
	return websocket.CheckHeader(s.Header)
}

func parsePath(path string) (*url.URL, error) {
	u, err := url.ParseRequestURI("/" + strings.TrimPrefix(path, "/"))
	if err != nil || strings.ContainsAny(path, "# ") { // not wrapped: it quotes the query
		return nil, errors.New("special characters in the path must be percent-encoded")
	}
	return u, nil
}

// prepareUpgrade settles this attempt's WebSocket request, if it makes one.
func (r *route) prepareUpgrade(ctx context.Context) error {
	if !r.addr.WebSocket() {
		return nil
	}
	s := cmp.Or(r.Settings.WebSocket, &discovery.WebSocket{})
	u, err := r.upgradeURL(s.Path)
	if err != nil {
		return err
	}
	header, err := r.upgradeHeader(ctx, s)
	if err != nil {
		return fmt.Errorf("getting the WebSocket headers: %w", err)
	}
	r.request = websocket.Request{URL: u, Header: header, Compression: s.Compression, NoMasking: s.NoMasking}
	return nil
}

func (r *route) upgradeURL(override string) (*url.URL, error) {
	u, err := parsePath(cmp.Or(override, r.addr.Path))
	if err != nil {
		return nil, err
	}
	if r.dialer.Leaf {
		prefix := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), leafPath)
		u.RawPath = prefix + leafPath
		u.Path, err = url.PathUnescape(u.RawPath)
		if err != nil {
			return nil, err
		}
	}
	u.RawQuery = cmp.Or(r.addr.Query, u.RawQuery)
	// Front doors match on a Host without the port that the scheme implies.
	implied := ":80"
	if r.tlsRequired {
		implied = ":443"
	}
	u.Host = strings.TrimSuffix(r.addr.WithoutFinalDot().HostPort(), implied)
	return u, nil
}

func (r *route) upgradeHeader(ctx context.Context, s *discovery.WebSocket) (http.Header, error) {
	if s.GetHeader == nil {
		return s.Header, nil
	}
	ctx, cancel := r.dialer.stageContext(ctx)
	defer cancel()
	fresh, err := guard.Call(ctx, func() (http.Header, error) { return s.GetHeader(ctx, r.Server.Clone()) }, nil)
	if err != nil {
		return nil, err
	}
	header := http.Header{}
	for _, layer := range []http.Header{s.Header, fresh} {
		for name, values := range layer {
			header[http.CanonicalHeaderKey(name)] = slices.Clone(values)
		}
	}
	return header, websocket.CheckHeader(header)
}

func (l *Link) startWebSocket(context.Context) error {
	conn, err := websocket.Upgrade(l.conn, l.request)
	if err != nil {
		return err
	}
	l.conn, l.ws = conn, conn
	return nil
}
