package source_test

import (
	"context"
	"fmt"
	"net/url"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/source"
	"github.com/natscout/natscout/discovery/static"
)

// A program adds a scheme of its own to the built-in ones.
func ExampleTable() {
	table := source.Schemes(nil)
	table["site"] = func(u *url.URL) (source.Source, error) {
		servers := static.New("nats://n1."+u.Host+".example.com:4222", "nats://n2."+u.Host+".example.com:4222")
		return source.Source{Backend: discovery.Named("site "+u.Host, servers)}, nil
	}

	s, err := table.Open("site://oslo")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = s.Close() }()

	err = s.Backend.Watch(context.Background(), func(servers []discovery.Server) { fmt.Println(servers) })
	if err != nil {
		fmt.Println(err)
	}
	// Output: [nats://n1.oslo.example.com:4222 nats://n2.oslo.example.com:4222]
}
