package engine_test

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/selector"
)

type hangingWriter func()

func (hang hangingWriter) Write(p []byte) (int, error) {
	hang()
	return len(p), nil
}

func TestUserCodeThatNeverReturnsWedgesNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		recovers bool
		set      func(cfg *failover.Config, hang func())
	}{
		"selector": {false, func(cfg *failover.Config, hang func()) {
			cfg.Selector = selector.Func(func(ctx context.Context, a selector.Attempt) (discovery.Server, error) {
				if a.Reason == selector.ReasonLost {
					hang()
				}
				return selector.Default().Select(ctx, a)
			})
		}},
		"backend": {true, func(cfg *failover.Config, hang func()) {
			cfg.Backends = append(cfg.Backends, discovery.BackendFunc(func(context.Context, func([]discovery.Server)) error {
				hang()
				return io.EOF
			}))
		}},
		"refresher": {true, func(cfg *failover.Config, hang func()) {
			cfg.AskTimeout = 300 * ms
			cfg.Refresher = discovery.RefresherFunc(func(context.Context, discovery.RefreshRequest) ([]discovery.Server, error) {
				hang()
				return nil, io.EOF
			})
		}},
		"gossip filter": {true, func(cfg *failover.Config, hang func()) {
			cfg.Gossip.Filter = func(discovery.Server) bool {
				hang()
				return true
			}
		}},
		"event handler": {true, func(cfg *failover.Config, hang func()) { cfg.OnEvent = func(failover.Event) { hang() } }},
		"logger": {true, func(cfg *failover.Config, hang func()) {
			cfg.Logger = slog.New(slog.NewTextHandler(hangingWriter(hang), nil))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := testbed.StartProxy(t, testbed.StartCluster(t, 2).URLs()[0])
			stuck := make(chan struct{})
			entered := sync.OnceFunc(func() { close(stuck) })
			spare := testbed.StartServer(t)
			spare.Stop()
			cfg := failover.Config{Backends: listing(proxy.URL(), spare.URL())}
			cfg.Allow = func(s discovery.Server) bool { return s.Source == "static" }
			tc.set(&cfg, func() {
				entered()
				<-t.Context().Done()
			})
			c := connect(t, cfg)
			sub, err := c.SubscribeSync("s")
			require.NoError(t, err)

			proxy.Close()
			testbed.Receive(t, stuck)
			testbed.Eventually(t, c.IsReconnecting)
			done := make(chan error)
			go func() { done <- c.Publish("s", nil) }()
			require.NoError(t, testbed.Receive(t, done))
			if tc.recovers {
				spare.Restart()
				_, err = sub.NextMsg(testbed.Patience)
				require.NoError(t, err)
			}
			go func() {
				c.Close()
				done <- c.Publish("s", nil)
			}()
			require.ErrorIs(t, testbed.Receive(t, done), nats.ErrConnectionClosed)
		})
	}
}
