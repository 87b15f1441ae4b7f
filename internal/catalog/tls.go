package catalog

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/address"
)

// This file decides which servers must use TLS although their own record does not say so.
// The catalog gives those the scheme tls or wss, so whatever dials, shows or copies a
// server needs no rule of its own.
//
// Gossip, the refresher and a selector may say nats:// if any backend's first list did.
// Without backends, the first answer or pick is the first list. A reload starts a fixed
// list anew, but not that of a registry whose backend keeps its name.

// firstList is what the first list of a source said of TLS.
type firstList struct {
	secureURL string // one of its tls:// or wss:// URLs, or ""
	plain     bool   // it spelled out nats:// or ws:// for a server without a profile or TLS settings
}

func summarize(l List) firstList {
	return firstList{
		secureURL: l.secureURL(),
		plain:     slices.ContainsFunc(l.Entries, func(e Entry) bool { return !e.secure && !e.NoScheme && e.Profile == "" }),
	}
}

// secureURL returns the first tls:// or wss:// URL of the list without its secrets, or "".
func (l List) secureURL() string {
	for _, e := range l.Entries {
		if address.IsSecure(e.URL) {
			return e.String()
		}
	}
	return ""
}

// FirstLists remembers what the first list of each source said of TLS. The catalogs that
// follow one another in a connection share one, so that an edited registry does not pass
// for a new one. The zero value is ready for use.
type FirstLists struct {
	mu       sync.Mutex
	bySource map[sourceID]*firstList
}

// sourceID tells a source from the others of its catalog, and finds it again in the next.
type sourceID struct {
	name      string
	namesakes int // the number of earlier backends with that name
}

func (f *FirstLists) get(id sourceID) *firstList {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.bySource[id]
}

func (f *FirstLists) set(id sourceID, first *firstList) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bySource == nil {
		f.bySource = map[sourceID]*firstList{}
	}
	f.bySource[id] = first
}

// noteFirst keeps what list says of TLS, if it is the first of its source. An empty list
// counts only once TLS has been asked for, since the connection then has its first servers.
func (c *Catalog) noteFirst(src *source, list List) {
	if src.first != nil || len(list.Entries) == 0 && c.firstLists().secureURL == "" {
		return
	}
	src.first = new(summarize(list))
	// A list without TLS is not remembered, so that it excuses no later source of the same name.
	if !src.fixed && (src.first.secureURL != "" || len(list.Entries) == 0) {
		c.opts.FirstLists.set(src.id, src.first)
	}
}

// firstLists sums up the first lists of all sources.
func (c *Catalog) firstLists() (all firstList) {
	add := func(first *firstList) {
		if first == nil {
			return
		}
		all.plain = all.plain || first.plain
		if all.secureURL == "" {
			all.secureURL = first.secureURL
		}
	}
	for _, b := range c.backends {
		add(b.first)
	}
	add(cmp.Or(c.refreshed.first, c.picked))
	return all
}

// requireTLS gives e a scheme with TLS if the connection requires that of it. all is the
// result of firstLists.
func (c *Catalog) requireTLS(e *Entry, all firstList) {
	plainFromStart, listedBeside := all.plain, ""
	if src := e.origin; src != nil {
		listedBeside = src.secureURL
		if src.first != nil {
			plainFromStart = src.first.plain
		}
	}
	switch {
	case e.secure || e.Profile != "":
		return
	case c.opts.SecureURL != "":
		e.whyTLS = "the connection was given the URL " + c.opts.SecureURL
	case e.NoScheme && listedBeside != "":
		e.whyTLS = "it is listed without a scheme, beside " + listedBeside
	case all.secureURL == "":
		return
	case e.NoScheme:
		e.whyTLS = "it is listed without a scheme, and the first servers included " + all.secureURL
	case plainFromStart || c.opts.AllowNoTLS:
		return
	default:
		e.whyTLS = "the first servers asked for it, such as " + all.secureURL + ", and AllowNoTLS (--allow-no-tls, allow_no_tls) is not set"
	}
	e.listedURL = e.URL
	e.setSecure()
}

// AsListed returns the server as its sources name it, without the TLS that the connection adds.
func (e Entry) AsListed() discovery.Server {
	e.URL = cmp.Or(e.listedURL, e.URL)
	return e.Server
}

// Unlisted is [NewEntry] for a server that need not come from a list, such as a selector's
// pick. If it is listed after all, the caller lets it absorb that record.
func (c *Catalog) Unlisted(s discovery.Server, source string) (Entry, error) {
	e, err := NewEntry(s, source)
	if err != nil {
		return Entry{}, err
	}
	view := c.View()
	e.Key = c.opts.Keys.Of(e.Server)
	listed, ok := view.Find(e.Key)
	if owner, owned := view.Find(e.Server.Key()); !ok && owned && !RoutedApart(owner.Server, e.Server) {
		listed, ok, e.Key = owner, true, owner.Key
	}
	if !ok && address.Query(e.URL) != "" {
		c.opts.Keys.share(e.Server) // No list can tell whether others are at its address.
	}
	if ok && !listed.secure && listed.Profile == "" {
		return e, nil // The rule has let this server go without TLS.
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.backends) == 0 && c.picked == nil && address.IsSecure(e.URL) {
		// A selector names one server at a time, so it may yet name one as nats://.
		c.picked = &firstList{secureURL: e.String(), plain: true}
	}
	c.requireTLS(&e, c.firstLists())
	return e, nil
}

// ExplainTLS adds to the error of a server that does not speak TLS why TLS was required.
func (c *Catalog) ExplainTLS(err *failover.AttemptError) {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	if err.Stage != failover.StageTLS || !notTLS && !errors.Is(err, nats.ErrSecureConnWanted) {
		return
	}
	view := c.View()
	e, listed := view.Find(c.opts.Keys.Of(err.Server))
	if !listed {
		e = Entry{Server: err.Server}
		c.mu.Lock()
		c.requireTLS(&e, c.firstLists())
		c.mu.Unlock()
	}
	switch {
	case !address.IsSecure(err.Server.URL):
		e.whyTLS = "its settings ask for it"
	case e.whyTLS == "":
		e.whyTLS = "its URL asks for it, or one that it was listed with or announced by"
	}
	err.Err = fmt.Errorf("%w: no login was sent, and TLS is required because %s", err.Err, e.whyTLS)
}
