package text_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/natscout/natscout/internal/text"
)

func TestEscape(t *testing.T) {
	for in, want := range map[string]string{
		"":                "",
		`zürich "東京" \ x`: `zürich "東京" \ x`,
		"a\r\nb\t":        `a\r\nb\t`,
		"\"\x1b[2J\"":     `"\x1b[2J"`,
		"ü\xff":           `ü\xff`,
		"\u202e\u2028":    `\u202e\u2028`,
	} {
		assert.Equal(t, want, text.Escape(in))
		assert.Equal(t, in == want, text.Printable(in), want)
	}
}

func TestExcerpt(t *testing.T) {
	a := func(n int) string { return strings.Repeat("a", n) }
	for in, want := range map[string]string{
		"a\n":                       `a\n`,
		a(200):                      a(200),
		a(201):                      a(200) + "...",
		a(199) + "東":                a(199) + "...",
		strings.Repeat("\x80", 300): strings.Repeat(`\x80`, 196) + "...",
	} {
		assert.Equal(t, want, text.Excerpt(in))
	}
}

func TestDecode(t *testing.T) {
	for in, want := range map[string]string{
		"":                      "",
		"é\r\n":                 "é\r\n",
		"caf\xe9":               "caf\xe9",
		"a\x00":                 "a\x00",
		"\ufeff":                "",
		"\ufeffé":               "é",
		"\xff\xfea\x00\xe9\x00": "aé",
		"\xfe\xff\x00a\x00\xe9": "aé",
		"\xff\xfea\x00b":        "a\ufffd",
	} {
		assert.Equal(t, want, string(text.Decode([]byte(in))), "%q", in)
	}
}
