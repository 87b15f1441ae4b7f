package text

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a copy of a file's content without its byte order mark, and in
// UTF-8 if that mark says UTF-16. Content with no mark is left as it is.
func Decode(data []byte) []byte {
	// Nothing here can fail: damaged UTF-16 becomes U+FFFD.
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return decoded
}
