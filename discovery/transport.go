package discovery

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

// WebSocket holds the settings for a ws or wss server; other servers ignore
// them. However it is printed, logged or marshalled, its path and headers are
// hidden.
type WebSocket struct {
	// Compression offers permessage-deflate. It stays off if the server declines.
	Compression bool
	// NoMasking asks nats-server to take unmasked frames, which saves both
	// sides a pass over the data. They stay masked unless it agrees. Leave it off
	// behind a proxy that parses frames and passes the Nats-No-Masking header on.
	NoMasking bool
	// Path replaces the path of the URL, for servers that a registry lists
	// without the prefix that a reverse proxy needs.
	Path string
	// Header is sent with the upgrade request. A Host in it replaces the URL's. Line breaks
	// are refused, and so are the headers of the WebSocket handshake itself.
	Header http.Header
	// GetHeader is called for each attempt, so that a token can rotate. Its
	// fields replace those of the same name in Header.
	GetHeader func(ctx context.Context, s Server) (http.Header, error)
}

// String names what is set in w, and no values.
func (w WebSocket) String() string {
	var set []string
	if w.Compression {
		set = append(set, "compression")
	}
	if w.NoMasking {
		set = append(set, "no masking")
	}
	if w.Path != "" {
		set = append(set, "path")
	}
	if len(w.Header) > 0 || w.GetHeader != nil {
		set = append(set, "headers")
	}
	return "websocket(" + strings.Join(set, ", ") + ")"
}

// Format prints [WebSocket.String] whatever the verb.
func (w WebSocket) Format(f fmt.State, _ rune) { fmt.Fprint(f, w.String()) }

// LogValue logs [WebSocket.String].
func (w WebSocket) LogValue() slog.Value { return slog.StringValue(w.String()) }

// MarshalJSON writes [WebSocket.String].
func (w WebSocket) MarshalJSON() ([]byte, error) { return json.Marshal(w.String()) }

// Proxy is an HTTP proxy that opens a tunnel to a server of any scheme, with
// CONNECT. It is given the server's name unresolved. However a Proxy is
// printed, logged or marshalled, its credentials are hidden.
//
// TLS to the server runs from end to end inside the tunnel. The environment's proxy
// variables are not used, so set URL to os.Getenv("HTTPS_PROXY") if you want that one.
type Proxy struct {
	// URL is http://host:port or https://host:port; a bare address means http.
	// It may hold the credentials. If it is empty, no proxy is used.
	URL string
	// User and Password are for Basic authentication, in place of the URL's.
	User, Password string
	// TLS is for an https proxy itself. If nil, the system's roots are trusted.
	TLS *tls.Config
}

// String returns the proxy's URL with its secrets hidden.
func (p Proxy) String() string {
	if p.URL == "" {
		return "proxy(none)"
	}
	return "proxy(" + text.Escape(address.Redact(p.URL)) + ")"
}

// Format prints [Proxy.String] whatever the verb.
func (p Proxy) Format(f fmt.State, _ rune) { fmt.Fprint(f, p.String()) }

// LogValue logs [Proxy.String].
func (p Proxy) LogValue() slog.Value { return slog.StringValue(p.String()) }

// MarshalJSON writes [Proxy.String].
func (p Proxy) MarshalJSON() ([]byte, error) { return json.Marshal(p.String()) }
