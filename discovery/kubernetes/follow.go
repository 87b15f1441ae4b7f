package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/backoff"
	"github.com/natscout/natscout/internal/kubeapi"
)

// listSpacing is the least time between two lists. It matters when every watch
// ends at once.
const listSpacing = time.Second

var errSilent = errors.New("no answer in time")

// follow reports the list until ctx ends or something fails.
//
// Every watch starts from a new list. The list proves that the API server can
// still reach its store, and it is also the remedy for a version that is too old.
func (a *api) follow(ctx context.Context, update func([]discovery.Server)) error {
	if a.silent.Swap(false) {
		// An HTTP/2 client would send the next request down the same dead connection.
		a.client.CloseIdleConnections()
	}
	var next time.Time
	if notBefore := a.notBefore.Load(); notBefore != nil {
		next = *notBefore
	}
	for backoff.Sleep(ctx, time.Until(next)) {
		next = time.Now().Add(listSpacing)
		known, version, err := a.list(ctx)
		if err != nil {
			return err
		}
		if err := a.watch(ctx, known, version, update); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// list returns the Service's slices by name, and the version from which to watch.
func (a *api) list(ctx context.Context) (known map[string]*slice, version string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, a.timeout, errSilent)
	defer cancel()
	body, err := a.get(ctx, "list", url.Values{})
	if err != nil {
		return nil, "", a.explain(ctx, "list", err)
	}
	defer body.Close()
	var list struct {
		Metadata struct{ ResourceVersion string }
		Items    []slice
	}
	err = body.next(&list)
	if err == nil && list.Metadata.ResourceVersion == "" {
		err = errNotKubernetes // Any JSON object would otherwise pass for an empty list.
	}
	if err != nil {
		return nil, "", a.explain(ctx, "list", err)
	}
	known = make(map[string]*slice, len(list.Items))
	for _, s := range list.Items {
		known[s.Metadata.Name] = &s
	}
	return known, list.Metadata.ResourceVersion, nil
}

// watch reports known and each change to it. It returns nil when it is time for
// a new list.
func (a *api) watch(ctx context.Context, known map[string]*slice, version string, update func([]discovery.Server)) error {
	// The API server ends the watch on time, so one that lasts longer is cut off.
	// The times differ a little, so that a fleet does not list in step.
	lasts := max((a.reread - backoff.Within(a.reread/10)).Round(time.Second), time.Second)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	overdue := time.AfterFunc(a.timeout, func() { cancel(errSilent) })
	defer overdue.Stop()

	events, err := a.get(ctx, "watch", url.Values{
		"watch": {"true"}, "resourceVersion": {version}, "timeoutSeconds": {fmt.Sprint(int64(lasts.Seconds()))},
	})
	switch {
	case isTooOld(err):
		return a.report(ctx, known, update)
	case err != nil:
		// The list is still good. It carries the failure as a warning, for those
		// who read one list and go, as doctor does.
		err = a.explain(ctx, "watch", err)
		discovery.Warn(ctx, err)
		return errors.Join(a.report(ctx, known, update), err)
	}
	defer events.Close()
	overdue.Reset(lasts + a.timeout)

	for {
		if err := a.report(ctx, known, update); err != nil {
			return err
		}
		switch err := a.applyNext(events, known); {
		case errors.Is(err, io.EOF) || isTooOld(err):
			return nil
		case err != nil:
			return a.explain(ctx, "watch", err)
		}
	}
}

// applyNext waits for an event, and applies it to known.
func (a *api) applyNext(events *answer, known map[string]*slice) error {
	var event struct {
		Type   string
		Object struct {
			slice
			Code    int // of a Status, which is the object of an ERROR
			Message string
		}
	}
	if err := events.next(&event); err != nil {
		return err
	}
	switch o := &event.Object; event.Type {
	case "ADDED", "MODIFIED":
		known[o.Metadata.Name] = &o.slice
	case "DELETED":
		delete(known, o.Metadata.Name)
	case "BOOKMARK":
	case "ERROR":
		return &kubeapi.StatusError{Code: o.Code, Verb: "watch", Namespace: a.namespace, Message: o.Message}
	default:
		return errNotKubernetes
	}
	return nil
}

func isTooOld(err error) bool {
	status, ok := errors.AsType[*kubeapi.StatusError](err)
	return ok && status.Code == http.StatusGone
}

func (a *api) report(ctx context.Context, known map[string]*slice, update func([]discovery.Server)) error {
	servers, warnings, err := a.servers(known)
	if err != nil {
		return err
	}
	for _, w := range warnings {
		discovery.Warn(ctx, w)
	}
	update(servers)
	return nil
}
