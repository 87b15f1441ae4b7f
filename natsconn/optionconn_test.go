package natsconn

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
)

// lateReads gives nats.go connections whose read loops wait for release.
type lateReads struct {
	dialer  *optionDialer
	release chan struct{}
}

func (l lateReads) InProcessConn() (net.Conn, error) {
	conn, err := l.dialer.InProcessConn()
	if c, ok := conn.(*optionConn); ok {
		return lateReader{c, l.release}, nil
	}
	return conn, err
}

type lateReader struct {
	*optionConn
	release chan struct{}
}

func (c lateReader) Read(p []byte) (int, error) {
	if c.greeting == nil {
		<-c.release
	}
	return c.optionConn.Read(p)
}

// The test takes the connect handler's two steps itself, and ends the stream between them.
func TestOptionReconnectsIfTheStreamEndsAsItsConnIsLearned(t *testing.T) {
	t.Parallel()
	s, engineEnded := testbed.StartServer(t), make(chan struct{})
	noteEnd := sync.OnceFunc(func() { close(engineEnded) })
	backend := discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
		defer noteEnd()
		update([]discovery.Server{{URL: s.URL()}})
		<-ctx.Done()
		return nil
	})
	late := lateReads{release: make(chan struct{})}
	nc, err := nats.Connect("", Option(Config{Backends: []discovery.Backend{backend}}), func(o *nats.Options) error {
		late.dialer = o.InProcessServer.(*optionDialer)
		o.InProcessServer, o.ConnectedCB = late, nil
		return nil
	})
	require.NoError(t, err)
	defer nc.Close()

	first := late.dialer.stopWaiting(func(*optionConn) bool { return true })
	require.NoError(t, nc.ForceReconnect())
	testbed.Receive(t, engineEnded)
	first.attach(nc)
	close(late.release)

	testbed.Eventually(t, func() bool { return !nc.IsReconnecting() })
	require.True(t, nc.IsConnected(), "%v", nc.LastError())
	require.NoError(t, nc.Flush())
}
