// Package text turns the bytes of files into text, and makes strings from
// registries and peers safe to print.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Redacted stands where a secret was.
const Redacted = "xxxxx"

// Printable reports whether s is valid UTF-8 that a terminal shows as it is.
func Printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) })
}

// Escape returns s with all that is not printable written as Go escapes.
func Escape(s string) string {
	if Printable(s) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		_, n := utf8.DecodeRuneInString(s)
		char := s[:n]
		if !Printable(char) {
			char = strings.Trim(strconv.QuoteToASCII(char), `"`)
		}
		b.WriteString(char)
		s = s[n:]
	}
	return b.String()
}

// Excerpt is [Escape] of the first 200 bytes of s.
func Excerpt(s string) string {
	const most = 200
	if len(s) <= most {
		return Escape(s)
	}
	end := most
	for end > most-utf8.UTFMax && !utf8.RuneStart(s[end]) {
		end--
	}
	return Escape(s[:end]) + "..."
}
