package main

import (
	"strconv"
	"strings"
)

// printEvent prints a server's event on stdout, and any other on stderr.
func (a *app) printEvent(e watchEvent) error {
	w, c, detail := a.stderr, green, ""
	switch e.Event {
	case eventAdded:
		w, detail = a.stdout, e.Server.summary()
	case eventChanged:
		w, c, detail = a.stdout, yellow, e.Server.summary()+" ("+e.Server.changesSince(*e.Previous)+")"
	case eventRemoved:
		w, c, detail = a.stdout, red, e.Server.summary()
	case eventSynced:
		c, detail = faint, "waiting for changes"
	case eventSkipped:
		c, detail = yellow, e.Source+": "+e.Skipped.String()
	case eventWarning:
		c, detail = yellow, e.Source+": "+e.Warning
	case eventStale:
		c, detail = red, e.Source+": "+e.Error
	case eventRecovered:
		detail = e.Source
	}
	return a.printTimed(w, c, e.Event, detail)
}

// attribute is a field of a server as text, with its default.
type attribute struct{ name, value, defaultValue string }

// attributes returns the fields that a summary shows as name=value.
func (s listedServer) attributes() []attribute {
	return []attribute{
		{"name", s.Name, ""},
		{"zone", s.Zone, ""},
		{"priority", strconv.Itoa(s.Priority), "0"},
		{"weight", strconv.Itoa(s.Weight), "1"},
		{"profile", s.Profile, ""},
		{"labels", s.labelText(), ""},
	}
}

// summary is the URL, and whatever is not a default.
func (s listedServer) summary() string {
	words := []string{s.URL}
	if s.Draining {
		words = append(words, "draining")
	}
	for _, a := range s.attributes() {
		if a.value != a.defaultValue {
			words = append(words, a.name+"="+oneWord(a.value))
		}
	}
	return strings.Join(words, " ")
}

// changesSince names each field that differs from was, with both values.
func (s listedServer) changesSince(was listedServer) string {
	var changes []string
	compare := func(name, from, to string) {
		if from != to {
			changes = append(changes, name+": "+oneWord(from)+" -> "+oneWord(to))
		}
	}
	compare("url", was.URL, s.URL)
	compare("draining", strconv.FormatBool(was.Draining), strconv.FormatBool(s.Draining))
	before := was.attributes()
	for i, a := range s.attributes() {
		compare(a.name, before[i].value, a.value)
	}
	compare("source", was.Source, s.Source)
	return strings.Join(changes, ", ")
}

// oneWord quotes a value that is empty or has a space.
func oneWord(value string) string {
	if value == "" || strings.Contains(value, " ") {
		return strconv.Quote(value)
	}
	return value
}
