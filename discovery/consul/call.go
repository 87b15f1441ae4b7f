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

// call runs requests, which must use the context it is given, and makes their
// error fit to show: short, printable, with the agent's address, and without
// the token, which a proxy's error page may repeat.
//
// The client tells neither its address nor its token, so both are noted as the
// requests go out.
func call(ctx context.Context, requests func(context.Context) error) error {
	var t trace
	err := requests(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaderField: t.note}))
	if err == nil {
		return nil
	}
	return t.explain(err)
}

type trace struct {
	mu      sync.Mutex
	host    string
	secrets []string
}

func (t *trace) note(header string, values []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, value := range values {
		switch strings.ToLower(header) {
		case "host", ":authority":
			t.host = value
		case "x-consul-token", "authorization":
			// The last word leaves out "Bearer" or "Basic".
			if words := strings.Fields(value); len(words) > 0 {
				t.secrets = append(t.secrets, value, words[len(words)-1])
			}
		}
	}
}

func (t *trace) explain(err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if status, ok := errors.AsType[api.StatusError](err); ok {
		status.Body = t.clean(status.Body)
		return t.locate(status.Error(), status)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if u, err := url.Parse(failed.URL); err == nil {
			t.host = u.Host
		}
		err = failed.Err // the rest of the URL is noise
	}
	return t.locate(t.clean(err.Error()), err)
}

func (t *trace) clean(s string) string {
	for _, secret := range t.secrets {
		s = strings.ReplaceAll(s, secret, text.Redacted)
	}
	return text.Excerpt(s)
}

func (t *trace) locate(message string, cause error) error {
	if t.host == "" {
		return &callError{"Consul: " + message, cause}
	}
	return &callError{"Consul at " + text.Excerpt(t.host) + ": " + message, cause}
}

type callError struct {
	message string
	cause   error
}

func (e *callError) Error() string { return e.message }
func (e *callError) Unwrap() error { return e.cause }

// isBadQuery reports whether Consul refused a query for its form. A filter that
// does not parse comes back as an internal error.
func isBadQuery(err error) bool {
	status, ok := errors.AsType[api.StatusError](err)
	return ok && (status.Code == http.StatusBadRequest || strings.Contains(status.Body, "boolean expression evaluator"))
}

func isNotFound(err error) bool {
	status, ok := errors.AsType[api.StatusError](err)
	return ok && status.Code == http.StatusNotFound
}
