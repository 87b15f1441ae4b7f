package main

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// The kinds of event that watch reports.
const (
	eventAdded     = "added"
	eventChanged   = "changed"
	eventRemoved   = "removed"
	eventSynced    = "synced" // the first list is complete
	eventSkipped   = "skipped"
	eventStale     = "stale"
	eventRecovered = "recovered"
)

// watchEvent is one line of watch --json: fields may be added, but never changed.
type watchEvent struct {
	Time    time.Time      `json:"time"`
	Event   string         `json:"event"`
	Server  *listedServer  `json:"server,omitempty"`
	Source  string         `json:"source,omitempty"`
	Skipped *skippedRecord `json:"skipped,omitempty"`
	Error   string         `json:"error,omitempty"`
}

func newWatchCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch [flags] [SOURCE...]",
		Short: "Follow the changes to the list of servers",
		Long: `Print the servers that the sources list, and then each change, until
interrupted. A source that fails is retried, and its last list stands.

` + sourceHelp + `

If no source answers at the start, the exit code is 3.`,
		Example: `  natscout watch consul://127.0.0.1:8500/nats
  natscout watch --json etcd://127.0.0.1:2379/nats/servers | jq -r .event`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object for each event")
	timeout := a.addTimeout(cmd, "how long to wait for the first list")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		timeout, err := timeout()
		if err != nil {
			return err
		}
		ss, err := a.openSources(args)
		if err != nil {
			return err
		}
		defer ss.close()
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()

		report := a.printEvent
		if *asJSON {
			report = func(e watchEvent) error { return a.printJSONLine(e) }
		}
		return a.watch(ctx, newLister(ctx, ss, timeout), report)
	}
	return cmd
}

// watch reports events until ctx ends.
func (a *app) watch(ctx context.Context, l lister, report func(watchEvent) error) error {
	stop := a.progress("Waiting for the sources")
	now, err := l.first(ctx)
	if stop(); err != nil {
		return nil // an interrupt is how a watch ends
	}
	if code, err := now.failure(); code == exitUsage || code == exitUnreachable {
		return withCode(code, err)
	}

	empty := listing{Sources: make([]listedSource, len(now.Sources))}
	events := append(listingChanges(empty, now), watchEvent{Event: eventSynced})
	for {
		for _, e := range events {
			e.Time = time.Now().UTC()
			if err := report(e); err != nil {
				return err
			}
		}
		next, changed := l.current()
		if events, now = listingChanges(now, next), next; len(events) > 0 {
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// listingChanges returns the events that lead from one listing to the next.
func listingChanges(old, next listing) []watchEvent {
	var events []watchEvent
	for i, s := range next.Sources {
		was := old.Sources[i]
		switch {
		case s.Error != "" && was.Error == "":
			events = append(events, watchEvent{Event: eventStale, Source: s.Name, Error: s.Error})
		case s.Error == "" && was.Error != "":
			events = append(events, watchEvent{Event: eventRecovered, Source: s.Name})
		}
		for _, record := range s.Skipped {
			if !slices.Contains(was.Skipped, record) {
				events = append(events, watchEvent{Event: eventSkipped, Source: s.Name, Skipped: &record})
			}
		}
	}

	unmatched := make(map[string]listedServer, len(old.Servers))
	for _, s := range old.Servers {
		unmatched[s.key] = s
	}
	for _, s := range next.Servers {
		if was, ok := unmatched[s.key]; !ok {
			events = append(events, watchEvent{Event: eventAdded, Server: &s})
		} else if !reflect.DeepEqual(was, s) {
			events = append(events, watchEvent{Event: eventChanged, Server: &s})
		}
		delete(unmatched, s.key)
	}
	for _, s := range old.Servers {
		if _, ok := unmatched[s.key]; ok {
			events = append(events, watchEvent{Event: eventRemoved, Server: &s})
		}
	}
	return events
}

// printEvent prints a server's event on stdout, and any other on stderr.
func (a *app) printEvent(e watchEvent) error {
	w, c, detail := a.stderr, green, ""
	switch e.Event {
	case eventAdded:
		w, detail = a.stdout, e.Server.summary()
	case eventChanged:
		w, c, detail = a.stdout, yellow, e.Server.summary()
	case eventRemoved:
		w, c, detail = a.stdout, red, e.Server.summary()
	case eventSynced:
		c, detail = faint, "waiting for changes"
	case eventSkipped:
		c, detail = yellow, e.Source+": "+strings.TrimPrefix(e.Skipped.String(), "skipped ")
	case eventStale:
		c, detail = red, e.Source+": "+e.Error
	case eventRecovered:
		detail = e.Source
	}
	return a.printTimed(w, c, e.Event, detail)
}

// summary is the URL, and whatever is not a default.
func (s listedServer) summary() string {
	words := []string{s.URL}
	if s.Draining {
		words = append(words, "draining")
	}
	add := func(name, value, usual string) {
		if value == usual {
			return
		}
		if strings.Contains(value, " ") {
			value = strconv.Quote(value)
		}
		words = append(words, fmt.Sprintf("%s=%s", name, value))
	}
	add("name", s.Name, "")
	add("zone", s.Zone, "")
	add("priority", strconv.Itoa(s.Priority), "0")
	add("weight", strconv.Itoa(s.Weight), "1")
	add("profile", s.Profile, "")
	add("labels", s.labelText(), "")
	return strings.Join(words, " ")
}
