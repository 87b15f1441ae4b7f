package kubebed

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

// StartProxy starts a plain HTTP server that reads from the API server as the
// administrator, as kubectl proxy does, and returns its host:port.
//
// In answers it turns the documentation addresses 192.0.2.N into 127.0.0.N. So
// a slice can lead to a test's own servers, though it cannot hold their addresses.
func (c *Cluster) StartProxy(tb testing.TB) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req, err := http.NewRequestWithContext(r.Context(), http.MethodGet, "https://"+c.addr+r.URL.RequestURI(), nil)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		resp, err := c.client.Do(req)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer resp.Body.Close()
		w.WriteHeader(resp.StatusCode)
		for lines := bufio.NewReader(resp.Body); ; {
			_ = http.NewResponseController(w).Flush()
			line, err := lines.ReadBytes('\n')
			_, _ = w.Write(bytes.ReplaceAll(line, []byte(`"192.0.2.`), []byte(`"127.0.0.`)))
			if err == io.EOF {
				return
			}
			if err != nil {
				panic(http.ErrAbortHandler) // It breaks the client's connection, as ours was broken.
			}
		}
	}))
	tb.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	return proxy.Listener.Addr().String()
}
