package soak

import (
	"context"
	"net"
	"regexp"
	"runtime"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/jsbed"
)

func inChunkHandler(stack []uintptr) bool {
	frames := runtime.CallersFrames(stack)
	for more := true; more; {
		var frame runtime.Frame
		if frame, more = frames.Next(); frame.Function == jsbed.ChunkHandler {
			return true
		}
	}
	return false
}

// heldByStuckReads is the heap that n such handlers may keep. Each has its chunks, and
// the connection of its application.
func heldByStuckReads(n int) int {
	const chunks, connection = 32 << 10, 256 << 10
	return n*chunks + min(n, len(appClients))*connection
}

// replyLoser is a connection on which the creation of a consumer gets no reply, as
// when the reply is on its way through a server that dies.
type replyLoser struct{ net.Conn }

var creation = regexp.MustCompile(`(PUB \$JS\.API\.CONSUMER\.CREATE\.\S+) _INBOX\.`)

func (c replyLoser) Write(p []byte) (int, error) {
	return c.Conn.Write(creation.ReplaceAll(p, []byte("$1 _OTHER.")))
}

func (replyLoser) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return replyLoser{conn}, err
}

// When this test fails, nats.go has been mended, and the soak needs no exception for it.
func TestPlainNatsGoLeaksTheHandlerOfAFailedObjectRead(t *testing.T) {
	nc, err := nats.Connect(testbed.StartServer(t, testbed.JetStream(t)).URL(), nats.SetCustomDialer(replyLoser{}), nats.Timeout(testbed.Patience))
	require.NoError(t, err)
	defer nc.Close()
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(testbed.Patience))
	require.NoError(t, err)
	store, err := js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "b"})
	require.NoError(t, err)
	_, err = store.PutString(t.Context(), "o", "data")
	require.NoError(t, err)
	before := measure(0)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failed := make(chan error, 1)
	go func() {
		_, err := store.GetBytes(ctx, "o")
		failed <- err
	}()
	testbed.Eventually(t, func() bool { return measure(0).stuckReads > before.stuckReads }, "no chunk has come")
	cancel()
	require.ErrorIs(t, testbed.Receive(t, failed), context.Canceled)
	nc.Close()

	testbed.Eventually(t, func() bool { return measure(0).goroutines == 0 }, "the connection's other goroutines have not ended")
	assert.Equal(t, before.stuckReads+1, measure(0).stuckReads)
}
