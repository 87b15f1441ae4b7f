package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/dnsbed"
)

func TestNameUnresolved(t *testing.T) {
	dns := dnsbed.Start(t)
	_, port, err := net.SplitHostPort(testbed.StartServer(t).HostPort())
	require.NoError(t, err)
	url, settings := "nats://n1.example.test:"+port, discovery.Settings{Resolver: dns.Resolver()}

	got := examineOne(t, url, settings)
	assert.Contains(t, requireFault(t, got, NameUnresolved).Cause, "n1.example.test")
	assert.Empty(t, got.Passed)

	dns.SetHost("n1.example.test", "127.0.0.1")
	assert.Equal(t, []failover.Stage{"dns", "tcp", "info", "login"}, examineOne(t, url, settings).Passed)
}

// Loopback is always reachable, so the errors are made up.
func TestHostUnreachable(t *testing.T) {
	for cause, want := range map[error]Code{
		syscall.EHOSTUNREACH: HostUnreachable,
		syscall.ENETUNREACH:  HostUnreachable,
		syscall.ETIMEDOUT:    HostUnreachable,
		syscall.ECONNREFUSED: ConnectionRefused,
	} {
		v := attempt{err: &failover.AttemptError{
			Stage: failover.StageTCP, Err: &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", cause)},
		}}
		requireFault(t, v.describe(announcements{}), want)
	}
}

func TestProxyFailed(t *testing.T) {
	answering := func(status int) string {
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		t.Cleanup(proxy.Close)
		return proxy.URL
	}
	s := testbed.StartServer(t)
	for want, proxy := range map[string]string{
		"cannot be reached": "http://" + stopped(t).HostPort(),
		"wants a login":     answering(http.StatusProxyAuthRequired),
		"refused a tunnel":  answering(http.StatusForbidden),
	} {
		got := examineOne(t, s.URL(), discovery.Settings{Proxy: &discovery.Proxy{URL: proxy}})
		assert.Contains(t, requireFault(t, got, ProxyFailed).Cause, want)
		assert.Empty(t, got.Passed)
	}
}

// A real server says this only if the credentials end in mid-login. To those
// that ended earlier it gives its usual refusal.
func TestLoginExpired(t *testing.T) {
	for _, refusal := range []string{"User Authentication Expired", "User Authentication Revoked", "Account Authentication Expired"} {
		peer := testbed.StartPeer(t, func(c net.Conn) {
			fmt.Fprintf(c, "INFO {}\r\n-ERR '%s'\r\n", refusal)
			_, _ = io.Copy(io.Discard, c)
		})
		got := examineOne(t, peer.URL(), discovery.Settings{})
		requireFault(t, got, LoginExpired)
		assert.Contains(t, got.Failure.Error, refusal)
	}
}

func TestLoginFailed(t *testing.T) {
	s := testbed.StartServer(t, testbed.NewOperator(t).Option())
	file := filepath.Join(t.TempDir(), "user.creds")
	require.NoError(t, os.WriteFile(file, []byte("not credentials"), 0o600))

	got := examineOne(t, s.URL(), discovery.Settings{Login: &discovery.Login{CredsFile: file}})
	requireFault(t, got, LoginFailed)
	assert.Equal(t, failover.StageLogin, got.Failure.Stage)
}

func TestTLSFailed(t *testing.T) {
	ca := testbed.NewCA(t)
	modern, old := ca.ServerConfig(), ca.ClientConfig()
	modern.MinVersion, old.MaxVersion = tls.VersionTLS13, tls.VersionTLS12

	got := examineOne(t, testbed.StartServer(t, testbed.TLS(modern)).URL(), discovery.Settings{TLS: old})
	requireFault(t, got, TLSFailed)
	assert.Equal(t, []failover.Stage{"tcp", "info"}, got.Passed)
}

func TestBadSettings(t *testing.T) {
	peer := testbed.StartSilent(t)
	got := examineOne(t, peer.URL(), discovery.Settings{GetTLS: discovery.TLSFiles(filepath.Join(t.TempDir(), "gone.pem"), "", "")})
	requireFault(t, got, BadSettings)
	assert.Contains(t, got.Failure.Error, "gone.pem")
	assert.Zero(t, peer.Accepted())
}

func TestSourceWarning(t *testing.T) {
	s := testbed.StartServer(t)
	r := examine(t, from(discovery.BackendFunc(func(ctx context.Context, update func([]discovery.Server)) error {
		discovery.Warn(ctx, errors.New("the list was cut short"))
		discovery.Warn(ctx, &discovery.RecordError{Place: "line 2", Err: errors.New("no URL")})
		update([]discovery.Server{{URL: s.URL()}})
		<-ctx.Done()
		return ctx.Err()
	})))

	assert.Equal(t, Degraded, r.Verdict)
	assert.Equal(t, Warned, r.Sources[0].Status)
	require.Equal(t, []Code{SourceWarning, RecordSkipped}, codes(r.Sources[0].Findings))
	assert.Equal(t, "The list was cut short.", r.Sources[0].Findings[0].Cause)
	assert.Equal(t, OK, r.Servers[0].Status)
}
