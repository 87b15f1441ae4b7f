package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/kubeapi"
	"github.com/natscout/natscout/internal/text"
)

const (
	maxAnswer     = 64 << 20 // bytes in a list, or in one event
	maxRefusal    = 64 << 10 // bytes that are read of an error's body
	maxRetryAfter = time.Minute
)

// api is one Watch's way to the EndpointSlices of the Service.
type api struct {
	*backend
	// These are the backend's own, or else the pod's.
	namespace string
	client    http.Client
	server    *url.URL
}

// connect settles where to ask and as whom. It reads files, and sends nothing.
func (b *backend) connect(ctx context.Context) (*api, error) {
	address, namespace, client := b.address, b.namespace, cmp.Or(b.client, http.DefaultClient)
	var err error
	if address == "" {
		if address, err = b.pod.APIServer(); err != nil {
			return nil, misconfigured(fmt.Errorf("%w: use kubernetes.APIServer", err))
		}
		if client, err = podClient(ctx, b.pod); err != nil {
			return nil, err
		}
	}
	if namespace == "" {
		if namespace, err = b.pod.Namespace(); err != nil {
			return nil, err
		}
	}
	a := &api{backend: b, namespace: namespace, client: *client}
	a.server, err = parseAddress(address)
	if err = cmp.Or(err, kubeapi.CheckName("namespace", namespace)); err != nil {
		return nil, misconfigured(err)
	}
	// A timeout would cut watches short, and a redirect would take the token elsewhere.
	a.client.Timeout = 0
	a.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return a, nil
}

func podClient(ctx context.Context, pod kubeapi.Pod) (*http.Client, error) {
	tokenFile, err := pod.TokenFile()
	if err != nil {
		return nil, err
	}
	cfg, err := discovery.TLSFiles(pod.CAFile(), "", "")(ctx, discovery.Server{})
	if err != nil {
		return nil, err
	}
	return kubeapi.NewClient(cfg, tokenFile)
}

func parseAddress(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" || strings.ContainsAny(address, "@?#") {
		// The address is not quoted, since it may hold credentials.
		return nil, errors.New("the API server's address must be host:port, or an https or http URL without credentials or a query")
	}
	return u, nil
}

// answer is a response of 200, whose body is one JSON value or a stream of them.
type answer struct {
	io.Closer
	limit   *io.LimitedReader
	decoder *json.Decoder
}

// next decodes the next value. It returns io.EOF at the end of a stream.
func (a *answer) next(into any) error {
	a.limit.N = maxAnswer
	err := a.decoder.Decode(into)
	_, syntax := errors.AsType[*json.SyntaxError](err)
	_, shape := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case err != nil && a.limit.N == 0:
		return fmt.Errorf("the answer is over the limit of %d MiB", maxAnswer>>20)
	case syntax || shape:
		return fmt.Errorf("%w: %w", errNotKubernetes, err)
	}
	return err
}

var errNotKubernetes = errors.New("the answer is not that of a Kubernetes API server")

// get asks for the Service's slices. verb is what the request needs in RBAC.
func (a *api) get(ctx context.Context, verb string, query url.Values) (*answer, error) {
	u := a.server.JoinPath("apis/discovery.k8s.io/v1/namespaces", a.namespace, "endpointslices")
	query.Set("labelSelector", "kubernetes.io/service-name="+a.service)
	u.RawQuery = query.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("User-Agent", "natscout")
	resp, err := a.client.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, failed.Err // The URL is noise.
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		return nil, a.refusal(verb, resp)
	}
	limit := &io.LimitedReader{R: resp.Body}
	return &answer{resp.Body, limit, json.NewDecoder(limit)}, nil
}

// refusal reads a response other than 200, and notes its Retry-After.
func (a *api) refusal(verb string, resp *http.Response) error {
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 32); err == nil {
		a.notBefore.Store(new(time.Now().Add(min(time.Duration(seconds)*time.Second, maxRetryAfter))))
	}
	// Only a Status is quoted. A proxy's error page may repeat the request's headers.
	var status struct{ Kind, Message string }
	if json.NewDecoder(io.LimitReader(resp.Body, maxRefusal)).Decode(&status) != nil || status.Kind != "Status" {
		status.Message = ""
	}
	if resp.Request != nil {
		if _, token, _ := strings.Cut(resp.Request.Header.Get("Authorization"), " "); token != "" {
			status.Message = strings.ReplaceAll(status.Message, token, text.Redacted)
		}
	}
	// Of a 403's message only the user is news, and the rest repeats our own words.
	if _, rest, ok := strings.Cut(status.Message, " is forbidden: User "); ok {
		user, _, _ := strings.Cut(rest, " cannot ")
		status.Message = "user " + user
	}
	return &kubeapi.StatusError{Code: resp.StatusCode, Verb: verb, Namespace: a.namespace, Message: status.Message}
}

// explain makes the error of a request that had ctx fit to show.
func (a *api) explain(ctx context.Context, verb string, err error) error {
	if errors.Is(context.Cause(ctx), errSilent) {
		a.silent.Store(true)
		err = errSilent
	}
	message := err.Error()
	if _, ok := errors.AsType[*kubeapi.StatusError](err); !ok {
		message = text.Excerpt(message)
	}
	return &requestError{fmt.Sprintf("%s at the API server %s: %s", verb, text.Excerpt(a.server.Host), message), err}
}

type requestError struct {
	message string
	cause   error
}

func (e *requestError) Error() string { return e.message }
func (e *requestError) Unwrap() error { return e.cause }
