package demo

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/natsconn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSeriesCountsGapsAndCopies(t *testing.T) {
	var s series
	first, _, third := s.next(), s.next(), s.next()
	for _, data := range [][]byte{third, first, third, third} {
		s.receive(&nats.Msg{Data: data})
	}
	sent, lost, duplicated := s.count()
	assert.Equal(t, []int{3, 1, 2}, []int{sent, lost, duplicated})
}

func TestAnyCostIsAnError(t *testing.T) {
	require.NoError(t, report(newTimeline(t.Output()), score{messages: 1}, score{duplicated: 1}))
	for _, ours := range []score{{lost: 1}, {duplicated: 1}, {failed: 1}, {reconnects: 1}} {
		require.ErrorContains(t, report(newTimeline(t.Output()), ours, score{}), "noticed")
	}
}

func TestStepFailsIfClientDoesNotRecover(t *testing.T) {
	site, err := startSite(t.Context())
	require.NoError(t, err)
	defer site.close()
	nc, err := natsconn.ConnectURL(site.serving(oldCluster)[0].ClientURL())
	require.NoError(t, err)
	nc.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	err = (&story{site: site, nc: nc}).die(ctx)
	require.ErrorContains(t, err, "waiting for the client to move to another node")
}
