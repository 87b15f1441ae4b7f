package discovery

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// readArray reads a list that is one JSON array. Comments may stand around its
// elements, and a comma after the last.
func (p *listParser) readArray() error {
	if len(p.servers)+len(p.skipped) > 0 {
		return fmt.Errorf("line %d: not valid JSON: only comments may come before an array", p.line)
	}
	p.array = true
	p.take(1)
	for p.skipBlanks(); !strings.HasPrefix(p.rest, "]"); p.skipBlanks() {
		line := p.line
		element, err := firstValue(p.rest)
		if err != nil {
			return p.syntaxError(err)
		}
		p.take(len(element))
		if err := p.addValue(line, element); err != nil {
			return err
		}

		line = p.line
		p.skipBlanks()
		if strings.HasPrefix(p.rest, ",") {
			p.take(1)
		} else if !strings.HasPrefix(p.rest, "]") {
			return fmt.Errorf("line %d: not valid JSON: a comma or ] is missing", line)
		}
	}
	p.take(1)
	p.skipBlanks()
	if p.rest != "" {
		return fmt.Errorf("line %d: not valid JSON: only comments may follow an array", p.line)
	}
	return nil
}

// readObjects reads the JSON records that begin on this line. A broken one is
// skipped if it ends with the line. If it goes on, it fails the list, since its
// other lines would be taken for records.
func (p *listParser) readObjects() error {
	current, following, _ := strings.Cut(p.rest, "\n")
	trimmed := strings.TrimSpace(current)
	goesOn := strings.HasSuffix(trimmed, "{") || strings.HasSuffix(trimmed, "[") ||
		strings.HasPrefix(strings.TrimLeftFunc(following, unicode.IsSpace), `"`)
	beyond := len(p.rest) - len(current) // the bytes that a record cannot reach
	if goesOn {
		beyond = 0
	}

	for strings.HasPrefix(p.rest, "{") {
		line := p.line
		object, err := firstValue(p.rest[:len(p.rest)-beyond])
		if err != nil && goesOn {
			return p.syntaxError(err)
		}
		if err != nil {
			p.takeLine()
			return p.skip(line, describeJSON(err))
		}
		p.take(len(object))
		if err := p.addValue(line, object); err != nil {
			return err
		}
		p.takeWhile(func(r rune) bool { return r != '\n' && isSeparator(r) })
	}
	rest := p.takeLine()
	if rest != "" && !isComment(rest) {
		return p.skip(p.line, errors.New("the text after a JSON record is not a comment: begin it with #"))
	}
	return nil
}

// firstValue returns the JSON value with which s begins.
func firstValue(s string) (json.RawMessage, error) {
	var value json.RawMessage
	err := json.NewDecoder(strings.NewReader(s)).Decode(&value)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return value, err
}

// syntaxError adds the line to an error of firstValue.
func (p *listParser) syntaxError(err error) error {
	before := strings.TrimRightFunc(p.rest, unicode.IsSpace)
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		before = p.rest[:max(0, e.Offset-1)]
	}
	return fmt.Errorf("line %d: not valid JSON: %w", p.line+strings.Count(before, "\n"), err)
}

func (p *listParser) addValue(line int, value json.RawMessage) error {
	if !utf8.Valid(value) {
		return p.skip(line, errNotUTF8)
	}
	switch value[0] {
	case '"':
		var record string
		_ = json.Unmarshal(value, &record) // firstValue has checked it
		value = []byte(record)
	case '{':
	default:
		return p.skip(line, errors.New("record is neither a JSON object nor a string"))
	}
	s, err := ParseRecord(value)
	if err != nil {
		var group targetGroup
		if json.Unmarshal(value, &group) == nil && group.URL == "" && group.Targets != nil {
			return p.addGroup(line, group)
		}
	}
	return p.add(line, s, err)
}

// targetGroup is an element of a list in Prometheus's format for discovery.
type targetGroup struct {
	writtenRecord
	Targets []json.RawMessage `json:"targets"`
}

// addGroup adds a server for each target, with the group's other fields.
func (p *listParser) addGroup(line int, group targetGroup) error {
	size := len(group.Name) + len(group.Zone) + len(group.Profile) + len(group.Port)
	for key, value := range group.Labels {
		size += len(key) + len(value) + len(`"":"",`)
	}
	// Each server gets a copy of the labels, so a small list could fill the memory.
	p.expanded += int64(size) * int64(len(group.Targets))
	if p.expanded > MaxListSize {
		return fmt.Errorf("line %d: over the limit of %d MiB once each target has its labels", line, MaxListSize>>20)
	}

	w := group.writtenRecord
	w.Zone = cmp.Or(w.Zone, w.Labels["zone"])
	for _, target := range group.Targets {
		var s Server
		err := errors.New("a target is not a string")
		if target[0] == '"' && json.Unmarshal(target, &w.URL) == nil {
			s, err = w.server()
		}
		if err := p.add(line, s, err); err != nil {
			return err
		}
	}
	return nil
}
