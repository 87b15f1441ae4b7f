package consul

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/natscout/natscout/internal/text"
)

// withSafeErrors runs requests, which must use the context that it is given. The
// error that it returns is short and printable, and names the agent's address.
// The token is removed from it, since a proxy's error page may repeat the token.
//
// The client exposes neither its address nor its token, so both are read from
// the headers of the requests.
func withSafeErrors(ctx context.Context, requests func(context.Context) error) error {
	var h sentHeaders
	err := requests(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaderField: h.record}))
	if err == nil {
		return nil
	}
	return h.safeError(err)
}

// sentHeaders holds what the requests revealed of the client.
type sentHeaders struct {
	mu      sync.Mutex // guards the fields, which the HTTP transport sets from its goroutines
	host    string
	secrets []string
}

func (h *sentHeaders) record(header string, values []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, value := range values {
		switch strings.ToLower(header) {
		case "host", ":authority":
			h.host = value
		case "x-consul-token", "authorization":
			// The last word leaves out "Bearer" or "Basic".
			if words := strings.Fields(value); len(words) > 0 {
				h.secrets = append(h.secrets, value, words[len(words)-1])
			}
		}
	}
}

func (h *sentHeaders) safeError(err error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if status, ok := errors.AsType[api.StatusError](err); ok {
		status.Body = h.redact(status.Body)
		return h.withHost(status.Error(), status)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if u, err := url.Parse(failed.URL); err == nil {
			h.host = u.Host
		}
		err = failed.Err // The path and the query would only lengthen the message.
	}
	return h.withHost(h.redact(err.Error()), err)
}

func (h *sentHeaders) redact(s string) string {
	for _, secret := range h.secrets {
		s = strings.ReplaceAll(s, secret, text.Redacted)
	}
	return text.Excerpt(s)
}

func (h *sentHeaders) withHost(message string, cause error) error {
	if h.host == "" {
		return &requestError{"Consul: " + message, cause}
	}
	return &requestError{"Consul at " + text.Excerpt(h.host) + ": " + message, cause}
}

type requestError struct {
	message string
	cause   error
}

func (e *requestError) Error() string { return e.message }
func (e *requestError) Unwrap() error { return e.cause }

// isBadQuery reports whether Consul refused a query as malformed. It reports a
// filter that does not parse as an internal error.
func isBadQuery(err error) bool {
	status, ok := errors.AsType[api.StatusError](err)
	return ok && (status.Code == http.StatusBadRequest || strings.Contains(status.Body, "boolean expression evaluator"))
}

func isNotFound(err error) bool {
	status, ok := errors.AsType[api.StatusError](err)
	return ok && status.Code == http.StatusNotFound
}
