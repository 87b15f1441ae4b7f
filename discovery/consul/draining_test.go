package consul_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/internal/register"
)

func TestAnInstanceOfAnotherAgentIsNotWrittenToThisOne(t *testing.T) {
	t.Parallel()
	client := fake(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.MethodGet, r.Method)
		answer := `[{"Node":{"Node":"there","Address":"127.0.0.1"},"Service":{"ID":"n1"},"Checks":[{"CheckID":"serfHealth","Status":"passing"}]}]`
		if r.URL.Path == "/v1/agent/self" {
			answer = `{"Config":{"NodeName":"here"}}`
		}
		_, _ = io.WriteString(w, answer)
	})
	_, err := register.SetMark(t.Context(), consul.New(client, "nats"), discovery.Server{URL: "127.0.0.1"}, "ID")
	require.ErrorContains(t, err, "there/n1: another agent holds it")
}
