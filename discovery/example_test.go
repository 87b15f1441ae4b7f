package discovery_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
)

// A backend for an inventory that serves a list over HTTP.
func ExamplePoll() {
	inventory := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "nats://a:4222\nnats://b:4222")
	}))
	defer inventory.Close()

	backend := discovery.Poll(30*time.Second, func(ctx context.Context) ([]discovery.Server, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, inventory.URL, nil)
		if err != nil {
			return nil, err
		}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK { // An outage is an error, never an empty list.
			return nil, fmt.Errorf("the inventory answered with status %d", resp.StatusCode)
		}
		body, err := io.ReadAll(io.LimitReader(resp.Body, discovery.MaxListSize+1))
		if err != nil {
			return nil, err
		}
		return discovery.ParseRecords(body)
	})

	// A program puts the backend in Config.Backends. This asks it once.
	fmt.Println(discovery.RefreshFrom(backend).Refresh(context.Background(), discovery.RefreshRequest{}))
	// Output: [nats://a:4222 nats://b:4222] <nil>
}

// This refresher turns to a standby site from the third failed round on.
func ExampleRefreshFrom() {
	standby := static.New("nats://standby:4222")
	refresher := discovery.RefresherFunc(func(ctx context.Context, r discovery.RefreshRequest) ([]discovery.Server, error) {
		if r.Round < 3 {
			return nil, nil // Give the listed servers time to restart.
		}
		return discovery.RefreshFrom(standby).Refresh(ctx, r)
	})

	// A program puts the refresher in Config.Refresher. This asks it as a connection would.
	fmt.Println(refresher.Refresh(context.Background(), discovery.RefreshRequest{Round: 2}))
	fmt.Println(refresher.Refresh(context.Background(), discovery.RefreshRequest{Round: 3}))
	// Output:
	// [] <nil>
	// [nats://standby:4222] <nil>
}
