package address

import (
	"strings"

	"github.com/natscout/natscout/internal/text"
)

// Redact hides the credentials and the query of a URL, well-formed or not.
func Redact(raw string) string {
	scheme, rest := "", raw
	if i := strings.Index(raw, "://"); i >= 0 && !strings.ContainsAny(raw[:i], ":@?") {
		scheme, rest = raw[:i+3], raw[i+3:]
	}
	at, query := strings.LastIndexByte(rest, '@'), strings.IndexByte(rest, '?')
	if 0 <= query && query < at {
		return scheme + text.Redacted // Either side of the @ may be the secret.
	}
	if query >= 0 {
		rest = rest[:query+1] + text.Redacted
	}
	if at >= 0 {
		rest = text.Redacted + rest[at:]
	}
	return scheme + rest
}
