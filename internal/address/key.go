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
	if isCanonical(hostPort) {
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

// lowerHostBytes is isLowerHostChar as a table, which is faster.
var lowerHostBytes = func() (table [256]bool) {
	for b := range rune(len(table)) {
		table[b] = isLowerHostChar(b)
	}
	return table
}()

// isCanonical reports whether s has the form lower-case-host:digits.
func isCanonical(s string) bool {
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
