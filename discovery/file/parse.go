package file

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"unicode"
	"unicode/utf8"

	"github.com/natscout/natscout/discovery"
)

// ipv6 tells an address in brackets from the start of an array.
var ipv6 = regexp.MustCompile(`^\[[[:xdigit:]]*:`)

// listing is what a file holds.
type listing struct {
	servers []discovery.Server
	skipped []badRecord
	whole   bool // the form proves that no part is missing
}

type badRecord struct {
	line int
	err  error
}

func parse(data []byte) (listing, error) {
	data, err := decode(data)
	if err != nil {
		return listing{}, err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		// This is how a file looks between its truncation and the first write.
		return listing{}, errors.New("is empty: to list no servers, write [] or a # comment")
	}

	var l listing
	if isArray(data) {
		l.whole, err = true, l.addArray(data)
	} else {
		err = l.addLines(data)
	}
	if err != nil {
		return listing{}, err
	}
	if len(l.servers) == 0 && len(l.skipped) > 0 {
		return listing{}, fmt.Errorf("has no valid record: line %d: %w", l.skipped[0].line, l.skipped[0].err)
	}
	return l, nil
}

// isArray reports whether a file is meant as JSON. It looks past the first
// line, since an array under a heading would read as lines and lose records.
func isArray(data []byte) bool {
	for line := range bytes.Lines(data) {
		if line = bytes.TrimSpace(line); bytes.HasPrefix(line, []byte("[")) && !ipv6.Match(line) {
			return true
		}
	}
	return false
}

// uncomment trims a line and cuts off its comment, which begins at a # that
// is first or follows a space. A JSON record may hold any text, and has none.
func uncomment(line []byte) []byte {
	if line = bytes.TrimSpace(line); bytes.HasPrefix(line, []byte("{")) {
		return line
	}
	for i, c := range line {
		if c != '#' {
			continue
		}
		if before := bytes.TrimRightFunc(line[:i], unicode.IsSpace); i == 0 || len(before) < i {
			return before
		}
	}
	return line
}

func (l *listing) addLines(data []byte) error {
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if line = uncomment(line); len(line) == 0 {
			continue
		}
		if err := l.add(number, line); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) addArray(data []byte) error {
	// Unlike a Decoder, Unmarshal counts an error's offset from the file's start.
	data = bytes.TrimRightFunc(data, unicode.IsSpace)
	if e, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return fmt.Errorf("line %d: not valid JSON: %w", lineAt(data, max(0, int(e.Offset)-1)), e)
	}

	dec := json.NewDecoder(bytes.NewReader(data))
	if _, err := dec.Token(); err != nil {
		return err
	}
	for line, counted := 1, 0; dec.More(); {
		var record json.RawMessage
		if err := dec.Decode(&record); err != nil {
			return err
		}
		start := int(dec.InputOffset()) - len(record)
		line, counted = line+bytes.Count(data[counted:start], newline), start

		if err := l.addElement(line, record); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) addElement(line int, element json.RawMessage) error {
	var url string
	switch {
	case element[0] == '{':
		return l.add(line, element)
	case element[0] == '"' && json.Unmarshal(element, &url) == nil:
		return l.add(line, []byte(url))
	}
	return l.skip(line, errors.New("record is neither a JSON object nor a string"))
}

func (l *listing) add(line int, record []byte) error {
	if !utf8.Valid(record) {
		return l.skip(line, errors.New("record is not UTF-8: save the file as UTF-8 text"))
	}
	server, err := discovery.ParseRecord(record)
	if err != nil {
		return l.skip(line, err)
	}
	l.servers = append(l.servers, server)
	return l.checkLength(line)
}

func (l *listing) skip(line int, err error) error {
	l.skipped = append(l.skipped, badRecord{line, err})
	return l.checkLength(line)
}

func (l *listing) checkLength(line int) error {
	if len(l.servers)+len(l.skipped) > discovery.MaxServers {
		return fmt.Errorf("line %d: over the limit of %d records", line, discovery.MaxServers)
	}
	return nil
}
