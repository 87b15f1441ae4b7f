package testbed_test

import (
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

func echoProxy(t *testing.T) *testbed.Proxy {
	t.Helper()
	echo := testbed.StartPeer(t, func(c net.Conn) {
		_, _ = io.Copy(c, c)
	})
	return testbed.StartProxy(t, echo.HostPort())
}

func dial(t *testing.T, addr string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	return conn
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

func expect(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	got := make([]byte, len(text))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

func expectSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(30*time.Millisecond)))
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(testbed.Patience)))
}

func TestProxyFreezeHoldsOldAndNewConnections(t *testing.T) {
	p := echoProxy(t)
	p.Record()
	old := dial(t, p.HostPort())
	send(t, old, "a")
	expect(t, old, "a")

	p.Freeze()
	fresh, quitter := dial(t, p.HostPort()), dial(t, p.HostPort())
	send(t, old, "b")
	send(t, fresh, "b")
	expectSilence(t, old)
	expectSilence(t, fresh)
	quitter.Close()
	testbed.Eventually(t, func() bool { return p.Accepted() == 3 && p.Open() == 2 })

	p.Thaw()
	expect(t, old, "b")
	expect(t, fresh, "b")
	require.Equal(t, "abb", string(p.Sent()))
}

func TestProxyCutAndClose(t *testing.T) {
	p := echoProxy(t)
	for range 2 {
		conn := dial(t, p.HostPort())
		send(t, conn, "a")
		expect(t, conn, "a")
		p.Cut()
		_, err := conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
	}
	p.Close()
	require.Zero(t, p.Open())
	_, err := net.Dial("tcp", p.HostPort())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestProxyPassesOnLastWords(t *testing.T) {
	peer := testbed.StartPeer(t, func(c net.Conn) {
		_, _ = io.WriteString(c, "bye")
		c.Close()
	})
	p := testbed.StartProxy(t, peer.URL())
	conn := dial(t, p.HostPort())
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "bye", string(got))
	require.Equal(t, 1, p.Open(), "the client has not closed")
}

func TestProxySlowsTheLink(t *testing.T) {
	for name, slow := range map[string]func(*testbed.Proxy){
		"delay":    func(p *testbed.Proxy) { p.Delay(25 * time.Millisecond) },
		"throttle": func(p *testbed.Proxy) { p.Throttle(20_000) },
	} {
		t.Run(name, func(t *testing.T) {
			p := echoProxy(t)
			slow(p)
			conn, text := dial(t, p.HostPort()), strings.Repeat("0123456789", 100)
			start := time.Now()
			send(t, conn, text)
			expect(t, conn, text)
			require.GreaterOrEqual(t, time.Since(start), 50*time.Millisecond)
		})
	}
}

func TestProxyTearResetsCurrentConnectionsInMidFrame(t *testing.T) {
	p := echoProxy(t)
	conn := dial(t, p.HostPort())
	send(t, conn, "a")
	expect(t, conn, "a")
	p.Tear(false)
	send(t, conn, "PING\r\n")
	got, err := io.ReadAll(conn)
	require.ErrorIs(t, err, syscall.ECONNRESET)
	require.Equal(t, "PIN", string(got))

	later := dial(t, p.HostPort())
	send(t, later, "PING\r\n")
	expect(t, later, "PING\r\n")
}
