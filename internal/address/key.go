package address

import (
	"strings"

	"github.com/natscout/natscout/internal/text"
)

// Key returns the [Address.Key] of a URL, or the redacted URL if it is
// malformed. Selectors call it for every candidate, so the usual canonical
// URL is recognised without parsing or allocating.
func Key(raw string) string {
	hostPort, ok := strings.CutPrefix(raw, "nats://")
	if !ok {
		hostPort = strings.TrimPrefix(raw, "tls://")
	}
	if canonical(hostPort) {
		return hostPort
	}
	if a, err := parse(strings.TrimSpace(raw)); err == nil {
		return a.Key()
	}
	return text.Escape(Redact(raw))
}

// Query returns the query of a URL, as it is written.
func Query(raw string) string {
	_, query, _ := strings.Cut(raw, "?")
	return query
}

var lowerHostBytes = func() (is [256]bool) {
	for b := range rune(len(is)) {
		is[b] = lowerHostChar(b)
	}
	return is
}()

// canonical reports whether s has the form lower-case-host:digits.
func canonical(s string) bool {
	i := 0
	for i < len(s) && lowerHostBytes[s[i]] {
		i++
	}
	if i == 0 || i+1 >= len(s) || s[i] != ':' || s[i+1] == '0' {
		return false
	}
	for i++; i < len(s); i++ {
		if s[i] < '0' || s[i] > '9' {
			return false
		}
	}
	return true
}

// Redact hides the credentials and the query of a URL, well-formed or not.
func Redact(raw string) string {
	scheme, rest := "", raw
	if i := strings.Index(raw, "://"); i >= 0 && !strings.ContainsAny(raw[:i], ":@?") {
		scheme, rest = raw[:i+3], raw[i+3:]
	}
	at, query := strings.LastIndexByte(rest, '@'), strings.IndexByte(rest, '?')
	if 0 <= query && query < at {
		return scheme + text.Redacted // either side of the @ may be the secret
	}
	if query >= 0 {
		rest = rest[:query+1] + text.Redacted
	}
	if at >= 0 {
		rest = text.Redacted + rest[at:]
	}
	return scheme + rest
}
