package dial

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAProxysStatusCounts(t *testing.T) {
	for head, want := range map[string]int{
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: identity\r\n\r\n":                     200,
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Length: 9\r\n\r\n": 200,
		"HTTP/1.1 200 OK\r\nContent-Length: -1\r\nContent-Length: 0\r\n\r\n":         200,
		"HTTP/1.0 200 Connection established\nProxy agent: x\nno colon\n\n":          200,
		"HTTP/1.1 200\r\n\r\n":                               200,
		"HTTP/1.1 407 No\r\nTransfer-Encoding: gzip\r\n\r\n": 407,
	} {
		r := strings.NewReader(head + "INFO {}")
		status, err := readStatus(r)
		require.NoError(t, err, "%q", head)
		assert.Equal(t, want, status)
		rest, _ := io.ReadAll(r)
		assert.Equal(t, "INFO {}", string(rest))
	}
	for _, head := range []string{"HTTP/1.1 OK\r\n\r\n", "HTTP/1.1 2000 OK\r\n\r\n", "HTTP/1.1\r\n200\r\n\r\n", "INFO {}\r\n\r\n"} {
		_, err := readStatus(strings.NewReader(head))
		assert.ErrorContains(t, err, "did not answer as an HTTP proxy", "%q", head)
	}
}
