package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf16"

	"golang.org/x/term"

	"github.com/natscout/natscout/internal/text"
)

// color is the parameter of an ANSI escape sequence. Each has two digits, which tables rely on.
type color string

const (
	plain  color = ""
	normal color = "00"
	bold   color = "01"
	faint  color = "02"
	red    color = "31"
	green  color = "32"
	yellow color = "33"
)

// style is what an output stream can show.
type style struct {
	terminal bool // it takes escape sequences
	colored  bool
	width    int // in columns; 0 if it is not a terminal
}

// style returns the style of a.stdout or a.stderr.
func (a *app) style(w io.Writer) style {
	f, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(f.Fd())) {
		return style{}
	}
	s := style{terminal: a.getenv("TERM") != "dumb", width: 80}
	s.colored = s.terminal && a.getenv("NO_COLOR") == ""
	if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 0 {
		s.width = width
	}
	return s
}

// paint escapes str, and colors it if the stream takes colors.
func (s style) paint(c color, str string) string {
	str = text.Escape(str)
	if !s.colored || c == plain || str == "" {
		return str
	}
	return "\x1b[" + string(c) + "m" + str + "\x1b[0m"
}

// warnf prints one escaped line on stderr.
func (a *app) warnf(format string, args ...any) {
	s := a.style(a.stderr)
	fmt.Fprintln(a.stderr, s.paint(yellow, "warning:"), text.Escape(fmt.Sprintf(format, args...)))
}

// printTimed prints one escaped line for watch or register: the time, a word for
// what has happened, and its detail.
func (a *app) printTimed(w io.Writer, c color, word, detail string) error {
	s, now := a.style(w), time.Now().Format(time.RFC3339)
	if s.width > 0 {
		now = time.Now().Format(time.TimeOnly)
	}
	_, err := fmt.Fprintln(w, s.paint(faint, now), s.paint(c, fmt.Sprintf("%-9s", word)), text.Escape(detail))
	return err
}

// progress shows what the command is waiting for, if stderr is a terminal and
// the wait is long enough to notice. Call stop once, before printing anything.
func (a *app) progress(what string) (stop func()) {
	return showProgress(a.stderr, a.style(a.stderr), what, time.Now())
}

// showProgress is progress for a wait that began at start. It shows an old one at once, or
// a text that keeps changing would never be seen.
func showProgress(w io.Writer, s style, what string, start time.Time) (stop func()) {
	if !s.terminal {
		return func() {}
	}
	const clearLine, every = "\r\x1b[K", 250 * time.Millisecond
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for pause, undo := every-time.Since(start), ""; ; pause, undo = every, clearLine {
			select {
			case <-time.After(pause):
				line := fmt.Sprintf("%s... %ds", text.Escape(what), time.Since(start)/time.Second)
				fmt.Fprintf(w, "%s%.*s", clearLine, s.width-1, line)
			case <-stopping:
				fmt.Fprint(w, undo)
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// printJSON writes v to stdout as an indented document.
func (a *app) printJSON(v any) error { return writeJSON(a.stdout, v, "  ") }

// printJSONLine writes v to stdout as one line of a stream.
func (a *app) printJSONLine(v any) error { return writeJSON(a.stdout, v, "") }

// writeJSON also escapes what JSON allows in a string but a terminal would act
// on, such as C1 controls and changes of direction. The values stay the same.
func writeJSON(w io.Writer, v any, indent string) error {
	var raw, safe strings.Builder
	enc := json.NewEncoder(&raw)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	if err := enc.Encode(v); err != nil {
		return err
	}
	for _, r := range raw.String() {
		if r == '\n' || text.Printable(string(r)) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}
