package discovery

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/natscout/natscout/internal/address"
)

// Almost any word is a valid host name, so this file tells addresses from the
// other text that is found in lists. What is in doubt is skipped and reported.
// The errors quote no line, since it may be from a file of secrets.
var (
	errNotUTF8     = errors.New("record is not UTF-8: save the list as UTF-8 text")
	errCredentials = errors.New("record holds credentials: name a profile instead")
	errHeading     = errors.New("is a heading, not a server: begin it with #, or add a port if it is a host")
	errTable       = errors.New("is part of a table, and a list has no columns: write one host:port or JSON record a line")
	errYAML        = errors.New("is YAML or a heading, not a server: write one address a line, or JSON")
	errProse       = errors.New("has words that may not be hosts: begin a comment with #, or give each host a port")
	errNumber      = errors.New("has a number in place of a host: write host:port")
	errPlaceholder = errors.New("is what a template writes for a missing value, not a server")
)

var (
	columnName  = regexp.MustCompile(`^(?i)((nats|server|host|ip)[_-]?)?(ur[il]s?|addr|address(es)?|endpoints?|hostnames?|ips?|ports?)$|^(?i)(hosts?|(nats[_-])?(servers|nodes))$`)
	placeholder = regexp.MustCompile(`^(?i)(nil|none|nan|true|false|[-_.]+)$`)
	indented    = regexp.MustCompile(`^\n[ \t]+\S`)
	// urlStart matches the separator before a second URL.
	urlStart = regexp.MustCompile(`^(?i)[,;]["']?(nats|tls|wss?)://`)
)

const quotes = `"'‘’“”`

func isSeparator(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }

// readAddresses reads a line that is not JSON.
func (p *listParser) readAddresses() error {
	line := uncomment(p.takeLine())
	yamlItem := strings.HasPrefix(line, "- ")
	if yamlItem && p.keyLine > 0 {
		return fmt.Errorf("line %d: %w", p.keyLine, errYAML)
	}
	p.keyLine = 0
	if strings.HasSuffix(line, ":") {
		p.keyLine = p.line
	}
	switch {
	case yamlItem:
		return p.skip(p.line, errYAML)
	case !utf8.ValidString(line):
		return p.skip(p.line, errNotUTF8)
	case strings.Contains(line, "@"):
		// A password may hold a separator, and its front would pass for a host.
		return p.skip(p.line, errCredentials)
	}

	items, spaced := splitAddresses(line)
	if len(items) > MaxServers {
		return fmt.Errorf("line %d: over the limit of %d records", p.line, MaxServers)
	}
	if p.isHeading(items) {
		// "NATS servers" is a title, while "host port" and "name,url" name columns.
		p.table = len(items) > 1 && (!spaced || columnName.MatchString(items[0]) && columnName.MatchString(items[1]))
		if !p.table {
			return p.skip(p.line, errHeading)
		}
	}
	if err := p.checkItems(items, spaced); err != nil {
		return p.skip(p.line, err)
	}
	for _, item := range items {
		s, err := ParseRecord([]byte(item))
		if placeholder.MatchString(item) {
			err = errPlaceholder
		}
		if err := p.add(p.line, s, err); err != nil {
			return err
		}
	}
	return nil
}

// uncomment cuts off a comment that follows a space.
func uncomment(line string) string {
	for i, r := range line {
		if unicode.IsSpace(r) && isComment(line[i+utf8.RuneLen(r):]) {
			return strings.TrimSpace(line[:i])
		}
	}
	return strings.TrimSpace(line)
}

// splitAddresses cuts a line at its separators, and removes quotes. spaced says
// that two of the items had only white space between them.
func splitAddresses(line string) (items []string, spaced bool) {
	// An odd quote is left in place and refused, since the line may be cut short.
	quoted := strings.Count(line, `"`)%2 == 0 && strings.ContainsAny(line, quotes)
	for open, parted := false, true; line != "" && len(items) <= MaxServers; {
		rest := strings.TrimLeftFunc(line, isSeparator)
		parted = parted || strings.ContainsAny(line[:len(line)-len(rest)], ",;")
		item := firstItem(rest)
		line = rest[len(item):]

		if quoted {
			bare := strings.TrimLeft(item, quotes)
			if open || bare != item {
				item = strings.TrimRight(bare, quotes)
				open = item == bare && bare != ""
			}
		}
		if item != "" {
			items, spaced, parted = append(items, item), spaced || !parted, false
		}
	}
	return items, spaced
}

// firstItem returns s up to its first separator. The path or query of a
// WebSocket URL may hold a comma or a semicolon, unless another URL follows it.
func firstItem(s string) string {
	end := strings.IndexFunc(s, isSeparator)
	if end < 0 {
		return s
	}
	scheme, rest, _ := strings.Cut(strings.ToLower(s[:end]), "://")
	if scheme != address.WS && scheme != address.WSS || !strings.ContainsAny(rest, "/?") {
		return s[:end]
	}
	for i, r := range s {
		if unicode.IsSpace(r) || isSeparator(r) && urlStart.MatchString(s[i:]) {
			s = s[:i]
			break
		}
	}
	return strings.TrimRight(s, ",;")
}

// isHeading reports whether items name columns. A real host may be called
// "server" or "node", so those count only at the top of a list of addresses.
func (p *listParser) isHeading(items []string) bool {
	if slices.ContainsFunc(items, isAddress) {
		return false
	}
	return slices.ContainsFunc(items, func(item string) bool {
		if strings.EqualFold(item, "server") || strings.EqualFold(item, "node") {
			return len(p.servers)+len(p.skipped) == 0 && strings.ContainsAny(p.rest, ".:")
		}
		return columnName.MatchString(item)
	})
}

// checkItems refuses a line whose items would be misread as hosts.
func (p *listParser) checkItems(items []string, spaced bool) error {
	has := func(is func(string) bool) bool { return slices.ContainsFunc(items, is) }
	switch {
	case p.table && len(items) > 1:
		return errTable
	case len(items) > 0 && p.isYAMLKey(items[0], spaced):
		return errYAML
	case has(isNumber):
		return errNumber
	case len(items) < 2:
		return nil
	case has(isPlainName) && (spaced || has(isAddress)),
		spaced && has(isAddress) && has(isShortName),
		spaced && has(isMalformed):
		return errProse
	}
	return nil
}

// isYAMLKey tells a key, or a title such as "Production:", from a host whose
// port was left out.
func (p *listParser) isYAMLKey(item string, hasValue bool) bool {
	name, ok := strings.CutSuffix(item, ":")
	if !ok || isAddress(name) {
		return false
	}
	return hasValue || columnName.MatchString(name) || indented.MatchString(p.rest) ||
		isPlainName(name) && name != strings.ToLower(name)
}

// isAddress reports whether an item is more than a short host name.
func isAddress(item string) bool {
	return strings.ContainsAny(item, ".:") || strings.EqualFold(item, "localhost")
}

func isShortName(item string) bool { return !isAddress(item) }

// isPlainName reports whether an item could as well be a word of a sentence.
func isPlainName(item string) bool {
	return isShortName(item) && !strings.ContainsAny(item, "0123456789-")
}

func isNumber(item string) bool { return strings.Trim(item, "0123456789") == "" }

func isMalformed(item string) bool {
	_, err := address.Parse(item)
	return err != nil
}
