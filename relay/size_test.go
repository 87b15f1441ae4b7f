package relay_test

import (
	"bufio"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/relay"
)

// startAnnouncer starts a server that answers a SUB with announcement.
func startAnnouncer(t *testing.T, announcement string) *testbed.Peer {
	return testbed.StartPeer(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, "INFO {\"proto\":1,\"headers\":true,\"max_payload\":1048576}\r\n")
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if lines.Text() == "PING" {
				_, _ = io.WriteString(conn, "PONG\r\n")
			} else if strings.HasPrefix(lines.Text(), "SUB ") {
				_, _ = io.WriteString(conn, announcement)
			}
		}
	})
}

// The test is not parallel, since it measures what the whole process allocates.
func TestAnImpossibleSizeEndsOnlyTheLink(t *testing.T) {
	ways := map[string]func(*testing.T, natsconn.Config) *nats.Conn{
		"relay": func(t *testing.T, cfg natsconn.Config) *nats.Conn {
			return connect(t, listen(t, relay.Config{Upstream: cfg}).URL())
		},
		"natsconn": func(t *testing.T, cfg natsconn.Config) *nats.Conn {
			c, err := natsconn.Connect(t.Context(), cfg)
			require.NoError(t, err)
			t.Cleanup(c.Close)
			return c.Conn
		},
	}
	for name, announcement := range map[string]string{
		"ten digits":              "MSG a 1 9000000000\r\nx",
		"nine digits":             "MSG a 1 999999999\r\nx",
		"nine digits with header": "HMSG a 1 12 999999999\r\nNATS/1.0\r\n\r\n",
		"header past the total":   "HMSG a 1 999999999 12\r\nNATS/1.0\r\n\r\n\r\n",
	} {
		for way, open := range ways {
			t.Run(name+" by "+way, func(t *testing.T) {
				bad, good := startAnnouncer(t, announcement), testbed.StartServer(t)
				nc := open(t, inOrder(at(bad.URL(), nil), at(good.URL(), nil)))
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				sub, err := nc.SubscribeSync("a")
				require.NoError(t, err)

				servedBy(t, nc, good)
				require.NoError(t, nc.Publish("a", []byte("hello")))
				msg, err := sub.NextMsg(testbed.Patience)
				require.NoError(t, err)
				assert.Equal(t, "hello", string(msg.Data))
				testbed.Eventually(t, func() bool { return bad.Open() == 0 })
				runtime.ReadMemStats(&after)
				assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20))
			})
		}
	}
}
