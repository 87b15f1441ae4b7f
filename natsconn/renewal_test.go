package natsconn_test

import (
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/selector"
)

func TestRenewedCredsFileIsTakenUpBeforeTheOldJWTExpires(t *testing.T) {
	t.Parallel()
	operator, expiry := testbed.NewOperator(t), time.Now().Add(5*time.Second)
	file := writeFile(t, operator.NewUserUntil(expiry).Creds())
	s := newMover(t, []string{testbed.StartServer(t, operator.Option()).URL()}, nats.UserCredentials(file))
	got, _ := collect(t, s.Conn.Conn, "own", "")
	sent := s.every(time.Millisecond, func(n int) { assert.NoError(t, s.Publish("own", []byte(strconv.Itoa(n)))) })
	require.NoError(t, os.Rename(writeFile(t, operator.NewUser().Creds()), file))

	assert.Equal(t, selector.ReasonRenewal, testbed.Receive(t, s.moves).Reason)
	testbed.Eventually(t, func() bool { return time.Since(expiry) > time.Second })
	s.stop()
	got.inOrder(t, sent.Load())
	assert.Zero(t, s.Stats().Reconnects)
}
