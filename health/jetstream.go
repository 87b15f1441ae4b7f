package health

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go"
)

// JetStream fails a server through which JetStream does not answer. The user must be
// allowed to publish on $JS.API.INFO.
func JetStream() Check { return Check{Name: "jetstream", Run: askJetStream} }

func askJetStream(ctx context.Context, s Server) error {
	reply, err := s.Request(ctx, "$JS.API.INFO", nil)
	if err != nil {
		return fmt.Errorf("asking JetStream: %w", err)
	}
	var answer struct{ Error *nats.APIError }
	if err := json.Unmarshal(reply, &answer); err != nil {
		return fmt.Errorf("reading JetStream's answer: %w", err)
	}
	if answer.Error != nil {
		return fmt.Errorf("JetStream answers with an error: %w", answer.Error)
	}
	return nil
}
