package relay_test

import (
	"context"
	"log"
	"os"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/relay"
)

// Programs in any language connect to nats://TOKEN@127.0.0.1:4222, and borrow
// the relay's login for whichever server is up.
func ExampleListen() {
	r, err := relay.Listen(context.Background(), relay.Config{
		Listen: "127.0.0.1:4222",
		Token:  os.Getenv("RELAY_TOKEN"),
		Upstream: failover.Config{
			Backends: []discovery.Backend{static.New("wss://edge.example.com/nats", "tls://nats.example.com")},
			Defaults: discovery.Settings{Login: &discovery.Login{CredsFile: "app.creds"}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
}
