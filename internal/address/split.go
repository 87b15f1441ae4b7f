package address

import (
	"fmt"
	"strings"

	"github.com/natscout/natscout/internal/text"
)

// Split cuts a comma-separated list into well-formed URLs, and drops blanks.
func Split(joined string) ([]string, error) {
	var urls []string
	for rest := joined; rest != ""; {
		part, after, _ := strings.Cut(rest, ",")
		part = strings.TrimSpace(part)
		if part == "" {
			rest = after
			continue
		}
		if _, err := Parse(part); err != nil {
			// If a password has a comma, part ends with the start of that password.
			// It has no @, so Parse would not know to hide it.
			next, _, _ := strings.Cut(after, "://")
			if !strings.Contains(part, "@") && strings.Contains(next, "@") {
				return nil, fmt.Errorf(`server URL "%s": is malformed: write a comma in credentials as %%2C`, text.Excerpt(Redact(rest)))
			}
			return nil, err
		}
		urls = append(urls, part)
		rest = after
	}
	return urls, nil
}
