package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/natscout/natscout/cmd/natscout/internal/roll"
	"github.com/natscout/natscout/internal/text"
)

const (
	// waitingEvery is how often a log, unlike a terminal, is told what a step waits for.
	waitingEvery = 2 * time.Second
	// clientsShown is how many of the clients that stay are listed as text.
	clientsShown = 20
)

// eventPrinter shows the events of drain and roll. It ignores a failure to write, which is no
// reason to leave a server half restarted.
type eventPrinter struct {
	app  *app
	json bool

	stopProgress func() // It is nil unless a line of progress is shown.
	lastLine     time.Time
}

func (p *eventPrinter) print(e roll.Event) {
	a := p.app
	p.clearProgress()
	switch {
	case p.json:
		_ = a.printJSONLine(e)
	case e.Kind == roll.Warning:
		a.warnf("%s", e.Message)
	case e.Kind == roll.Waiting && a.style(a.stderr).terminal:
		p.stopProgress = showProgress(a.stderr, a.style(a.stderr), e.Message, p.lastLine)
	case e.Kind == roll.Waiting:
		if time.Since(p.lastLine) >= waitingEvery {
			p.lastLine = time.Now()
			p.line(e, e.Message)
		}
	default:
		p.lastLine = time.Now()
		p.line(e, strings.TrimSpace(e.Server+" "+e.Message))
		p.listClients(e)
	}
}

func (p *eventPrinter) line(e roll.Event, detail string) {
	colors := map[roll.Kind]color{roll.Waiting: faint, roll.Staying: yellow, roll.Restarted: green, roll.Done: green}
	_ = p.app.printTimed(p.app.stdout, cmp.Or(colors[e.Kind], bold), fmt.Sprintf("%-10s", e.Kind), detail)
}

func (p *eventPrinter) listClients(e roll.Event) {
	for _, c := range e.Clients[:min(clientsShown, len(e.Clients))] {
		fmt.Fprintln(p.app.stdout, text.Escape(fmt.Sprintf("  %s (%s %s) at %s, account %s", cmp.Or(c.Name, "unnamed"), c.Language, c.Version, c.Address, c.Account)))
	}
	if more := len(e.Clients) - clientsShown; more > 0 {
		fmt.Fprintf(p.app.stdout, "  and %d more, which --json lists\n", more)
	}
}

// finish ends the output. As JSON, an error is the last event too.
func (p *eventPrinter) finish(err error) {
	p.clearProgress()
	if err == nil || !p.json {
		return
	}
	e := roll.Event{Time: time.Now().UTC(), Kind: roll.Stopped, Message: err.Error()}
	if stopped, ok := errors.AsType[*roll.StoppedError](err); ok {
		e.Servers, e.Since = stopped.Left, stopped.Since.UTC()
	}
	p.print(e)
}

func (p *eventPrinter) clearProgress() {
	if p.stopProgress != nil {
		p.stopProgress()
		p.stopProgress = nil
	}
}
