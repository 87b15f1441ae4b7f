package leaf_test

import (
	"context"
	"log"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/leaf"
)

// The site's programs connect to the leaf node with plain nats.go, and it keeps
// a link to whichever hub is up.
func ExampleStart() {
	node, err := leaf.Start(context.Background(), leaf.Config{
		Options: &server.Options{ServerName: "edge"},
		Remotes: []leaf.Remote{{Upstream: failover.Config{
			Backends: []discovery.Backend{static.New("wss://hub.example.com", "tls://standby.example.com:7422")},
			Defaults: discovery.Settings{Login: &discovery.Login{CredsFile: "edge.creds"}},
		}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Shutdown()
}
