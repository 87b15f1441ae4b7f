package kubeapi

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/natscout/natscout/internal/text"
)

// StatusError is an API server's refusal to list or to watch EndpointSlices.
type StatusError struct {
	Code            int
	Verb, Namespace string
	// Message is the server's own explanation, or empty. For a 403 it names the user.
	Message string
}

func (e *StatusError) Error() string {
	s := strings.TrimSpace(fmt.Sprint(e.Code, " ", http.StatusText(e.Code)))
	switch e.Code {
	case http.StatusUnauthorized:
		return s + ": the token or client certificate is missing, wrong or expired"
	case http.StatusForbidden:
		s += fmt.Sprintf(`: the verb "%s" on endpointslices.discovery.k8s.io is not granted in the namespace "%s"`, e.Verb, e.Namespace)
	}
	if e.Message != "" {
		s += " (" + text.Excerpt(e.Message) + ")"
	}
	return s
}

// PortError says that a Service's endpoints lack the port that was asked for.
type PortError struct {
	// Want is a name or a number, or empty if none was given.
	Want string
	// Have describes the TCP ports that exist.
	Have []string
}

func (e *PortError) Error() string {
	have := "no TCP port"
	if len(e.Have) > 0 {
		have = text.Excerpt(strings.Join(e.Have, ", "))
	}
	if e.Want == "" {
		return `the Service has no port named "nats", so one must be chosen: its endpoints have ` + have
	}
	return fmt.Sprintf(`the Service has no port "%s": its endpoints have %s`, text.Excerpt(e.Want), have)
}
