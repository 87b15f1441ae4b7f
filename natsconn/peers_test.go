package natsconn_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
)

const (
	plainInfo = "INFO {\"proto\":1,\"max_payload\":1024}\r\n"
	tlsInfo   = "INFO {\"proto\":1,\"tls_required\":true}\r\n"
)

func say(s string) func(net.Conn) { return func(c net.Conn) { _, _ = io.WriteString(c, s) } }

// flood sends first, and then rest until the client hangs up.
func flood(first, rest string) func(net.Conn) {
	return func(c net.Conn) {
		defer c.Close()
		for _, err := io.WriteString(c, first); err == nil; {
			_, err = io.WriteString(c, rest)
		}
	}
}

func TestBadPeerCostsOneAttempt(t *testing.T) {
	t.Parallel()
	const short = 1500 * time.Millisecond // which the good server must meet too
	good := testbed.StartServer(t)
	for name, tc := range map[string]struct {
		script func(net.Conn)
		stage  failover.Stage
		cause  error
	}{
		"not NATS":       {say("SSH-2.0-\x1b[2J"), failover.StageInfo, nats.ErrNoInfoReceived},
		"hangs up":       {func(c net.Conn) { _ = c.Close() }, failover.StageInfo, io.EOF},
		"full":           {say("-ERR 'maximum connections exceeded'\r\n"), failover.StageInfo, nats.ErrMaxConnectionsExceeded},
		"endless INFO":   {flood("INFO {", strings.Repeat(" ", 1<<16)), failover.StageInfo, proto.ErrLongLine},
		"silent":         {say(""), failover.StageInfo, os.ErrDeadlineExceeded},
		"half an INFO":   {say("INFO {"), failover.StageInfo, os.ErrDeadlineExceeded},
		"hangs in TLS":   {say(tlsInfo), failover.StageTLS, os.ErrDeadlineExceeded},
		"hangs in login": {say(plainInfo), failover.StageLogin, os.ErrDeadlineExceeded},
		"INFO upon INFO": {flood(plainInfo, plainInfo), failover.StageLogin, os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			peer := testbed.StartPeer(t, tc.script)
			cfg := inOrder(at(peer.URL()), at(good.URL()))
			if errors.Is(tc.cause, os.ErrDeadlineExceeded) {
				cfg.Timeout = short
			}
			attempts := make(chan failover.Attempted, 64)
			cfg.OnEvent = func(e failover.Event) {
				if a, ok := e.(failover.Attempted); ok {
					attempts <- a
				}
			}
			assert.Equal(t, good.URL(), connect(t, cfg).ConnectedUrl())
			first := testbed.Receive(t, attempts)
			assert.Equal(t, tc.stage, first.Stage)
			require.ErrorIs(t, first.Err, tc.cause)
			assert.NotContains(t, first.Err.Error(), "\x1b")
			assert.Equal(t, 1, peer.Accepted())
			testbed.Eventually(t, func() bool { return peer.Open() == 0 })
		})
	}
}

// Not parallel, since it counts goroutines.
func TestEndingInMidDialLeavesNothing(t *testing.T) {
	ends := map[string]func(*natsconn.Conn){
		"Close":      (*natsconn.Conn).Close,
		"Conn.Close": func(c *natsconn.Conn) { c.Conn.Close() },
		"Drain":      func(c *natsconn.Conn) { assert.ErrorIs(t, c.Drain(), nats.ErrConnectionReconnecting) },
	}
	s := testbed.StartServer(t)
	for _, stage := range []string{"settings", "dns", "info", "tls first", "tls", "login"} {
		for how, end := range ends {
			t.Run(stage+"/"+how, func(t *testing.T) {
				reached := make(chan struct{}, 16)
				greeting := map[string]string{"tls": tlsInfo, "login": plainInfo}[stage]
				peer := testbed.StartPeer(t, func(c net.Conn) {
					if say(greeting)(c); stage != "info" {
						_, _ = c.Read(make([]byte, 1))
					}
					reached <- struct{}{}
				})
				hang := func(ctx context.Context) error {
					reached <- struct{}{}
					<-ctx.Done()
					return ctx.Err()
				}
				next := with(peer.URL(), discovery.Settings{TLSFirst: stage == "tls first"})
				switch stage {
				case "settings":
					next.Settings.GetTLS = func(ctx context.Context, _ discovery.Server) (*tls.Config, error) { return nil, hang(ctx) }
				case "dns":
					next.URL = "nats.test"
				}
				resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return nil, hang(ctx) }}
				proxy := testbed.StartProxy(t, s.URL())
				before := goleak.IgnoreCurrent()

				cfg := inOrder(at(proxy.URL()), next)
				cfg.Timeout = time.Hour
				c := connect(t, cfg, nats.Dialer(&net.Dialer{Resolver: resolver}))
				proxy.Close()
				testbed.Receive(t, reached)
				require.NoError(t, c.Publish("buffered", nil))
				end(c)

				assert.True(t, c.IsClosed())
				testbed.Eventually(t, func() bool { return peer.Open() == 0 })
				goleak.VerifyNone(t, before)
			})
		}
	}
}

func TestContextBoundsOnlyTheFirstConnect(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	peer := testbed.StartPeer(t, func(net.Conn) { cancel() })
	_, err := natsconn.Connect(ctx, inOrder(at(peer.URL())), nats.RetryOnFailedConnect(true))
	require.ErrorIs(t, err, context.Canceled)
	testbed.Eventually(t, func() bool { return peer.Open() == 0 })

	s := testbed.StartServer(t)
	ctx, cancel2 := context.WithCancel(t.Context())
	c, err := natsconn.Connect(ctx, inOrder(at(s.URL())))
	cancel2()
	require.NoError(t, err)
	defer c.Close()
	s.Restart()
	awaitServer(t, c, s)
}
