package discoverytest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
)

// This test runs the backend of docs/extending.md. The tests of the manual check that
// it is the same.

func fetch(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the inventory answered with status %d", resp.StatusCode)
	}
	return io.ReadAll(io.LimitReader(resp.Body, discovery.MaxListSize+1))
}

func TestTheManualsBackendKeepsTheContract(t *testing.T) {
	var listed atomic.Pointer[[]discovery.Server] // nil during an outage
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if servers := listed.Load(); servers != nil {
			_ = json.NewEncoder(w).Encode(append([]discovery.Server{}, *servers...)) // [], never null
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer registry.Close()

	inventoryURL, every := registry.URL, 10*time.Millisecond
	inventory := discovery.Named("inventory", discovery.Poll(every, func(ctx context.Context) ([]discovery.Server, error) {
		body, err := fetch(ctx, inventoryURL)
		if err != nil {
			return nil, err
		}
		return discovery.ParseRecords(body)
	}))

	discoverytest.Contract(t, discoverytest.Subject{
		Backend: inventory,
		Set:     func(servers []discovery.Server) { listed.Store(&servers) },
		Break:   func() { listed.Store(nil) },
	})
}
