package natsconn_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/internal/testbed"
)

// A field that a new nats.go brings must be looked at, and then named here and
// in doc.go.
func TestEveryOptionIsClassified(t *testing.T) {
	t.Parallel()
	const (
		adopted = `Url Servers InProcessServer NoRandomize IgnoreDiscoveredServers DiscoveredServersCB LameDuckModeHandler
			Secure TLSConfig TLSCertCB TLSHandshakeFirst RootCAsCB
			UserJWT Nkey SignatureCB User Password UserInfo Token TokenHandler IgnoreAuthErrorAbort
			MaxReconnect ReconnectWait CustomReconnectDelayCB ReconnectJitter ReconnectJitterTLS ReconnectErrCB
			Timeout Dialer AllowMultipathTCP CustomDialer SkipHostLookup
			Compression ProxyPath WebSocketConnectionHeaders WebSocketConnectionHeadersHandler`
		refused = `ReconnectToServerCB`
		passed  = `NoEcho Name Verbose Pedantic AllowReconnect RetryOnFailedConnect
			DrainTimeout FlusherTimeout ReconnectOnFlusherError PingInterval MaxPingsOut
			ClosedCB DisconnectedCB DisconnectedErrCB ConnectedCB ReconnectedCB AsyncErrorCB
			ReconnectBufSize SubChanLen UseOldRequestStyle NoCallbacksAfterClientClose InboxPrefix
			PermissionErrOnSubscribe SkipSubjectValidation WriteBufferSize`
	)
	var fields []string
	for field := range reflect.TypeFor[nats.Options]().Fields() {
		fields = append(fields, field.Name)
	}
	require.ElementsMatch(t, fields, strings.Fields(adopted+" "+refused+" "+passed))

	set := func(name string) nats.Option {
		return func(o *nats.Options) error {
			switch f := reflect.ValueOf(o).Elem().FieldByName(name); f.Kind() {
			case reflect.Bool:
				f.SetBool(!f.Bool())
			case reflect.String:
				f.SetString("x")
			case reflect.Func:
				f.Set(reflect.MakeFunc(f.Type(), func([]reflect.Value) []reflect.Value { return nil }))
			default:
				f.SetInt(1 << 20 * 1000)
			}
			return nil
		}
	}
	cfg := inOrder(at(testbed.StartServer(t).URL()))
	for name := range strings.FieldsSeq(refused) {
		err := failure(t, cfg, set(name))
		require.ErrorIs(t, err, errors.ErrUnsupported, name)
		require.ErrorContains(t, err, "nats."+strings.TrimSuffix(name, "CB"))
	}
	want, opts := nats.GetDefaultOptions(), []nats.Option{}
	for name := range strings.FieldsSeq(passed) {
		opts = append(opts, set(name))
		require.NoError(t, set(name)(&want))
	}
	got := reflect.ValueOf(connect(t, cfg, opts...).Opts)
	for name := range strings.FieldsSeq(passed) {
		assert.Equal(t, fmt.Sprint(reflect.ValueOf(want).FieldByName(name)), fmt.Sprint(got.FieldByName(name)), name)
	}
}

func TestOptionsThatConflictWithConfig(t *testing.T) {
	t.Parallel()
	cfg := inOrder(at(testbed.DeadURL(t)))
	cfg.Defaults = discovery.Settings{TLS: testbed.NewCA(t).ClientConfig(), Login: &discovery.Login{}}
	cfg.MinBackoff, cfg.Gossip.Mode = time.Second, infogossip.Equal
	for name, option := range map[string]nats.Option{
		"Timeout":                 nats.Timeout(time.Second),
		"DontRandomize":           nats.DontRandomize(),
		"IgnoreDiscoveredServers": nats.IgnoreDiscoveredServers(),
		"ReconnectWait":           nats.ReconnectWait(0),
		"CustomReconnectDelay":    nats.CustomReconnectDelay(func(int) time.Duration { return 0 }),
		"Secure":                  nats.Secure(cfg.Defaults.TLS),
		"login":                   nats.Token("tok"),
	} {
		assert.Regexp(t, name+".* conflicts with Config", failure(t, cfg, option).Error())
	}
}

func TestConnectLineIsThatOfNatsGo(t *testing.T) {
	t.Parallel()
	key, public, _ := newNKey(t)
	op := testbed.NewOperator(t)
	user := op.NewUser()
	// The nonce differs for each connection, so the signature is left out.
	line := func(p *testbed.Proxy) string {
		first, _, _ := strings.Cut(string(p.Sent()), "\r\n")
		if before, rest, ok := strings.Cut(first, `"sig":"`); ok {
			_, after, _ := strings.Cut(rest, `"`)
			return before + "SIG" + after
		}
		return first
	}
	open, token := testbed.Name("open"), nats.TokenHandler(func() string { return "tok" })
	for name, tc := range map[string]struct {
		server   testbed.Option
		userinfo string
		opts     []nats.Option
	}{
		"defaults":          {open, "", nil},
		"flags":             {open, "", []nats.Option{nats.Name("a \"b\"\r\n<é>"), nats.NoEcho(), verbose}},
		"user":              {open, "", []nats.Option{nats.UserInfo("u", "pw")}},
		"user handler":      {open, "", []nats.Option{nats.UserInfoHandler(func() (string, string) { return "u", "pw" })}},
		"token handler":     {open, "", []nats.Option{token}},
		"URL token":         {open, "tok@", nil},
		"URL beats option":  {open, "u:p%40w@", []nats.Option{nats.Token("tok")}},
		"URL and a handler": {open, "u:pw@", []nats.Option{token}},
		"nkey":              {testbed.NKey(public), "", []nats.Option{nats.Nkey(public, key.Sign)}},
		"creds":             {op.Option(), "", []nats.Option{nats.UserCredentialBytes(user.Creds())}},
		"URL and JWT":       {op.Option(), "u:pw@", []nats.Option{nats.UserJWTAndSeed(user.JWT, user.Seed)}},
	} {
		t.Run(name, func(t *testing.T) {
			s := testbed.StartServer(t, tc.server)
			theirs, ours := recorded(t, s), recorded(t, s)
			nc, err := nats.Connect("nats://"+tc.userinfo+theirs.HostPort(), append(tc.opts, nats.Timeout(testbed.Patience))...)
			require.NoError(t, err)
			nc.Close()
			require.NoError(t, connectURL(t, "nats://"+tc.userinfo+ours.HostPort(), tc.opts...).Flush())
			marked := strings.Replace(line(theirs), `"`+nats.Version+`"`, `"`+nats.Version+`+natscout.moves.weighted"`, 1)
			assert.Equal(t, marked, line(ours))
			assert.Equal(t, 1, bytes.Count(ours.Sent(), []byte("CONNECT ")))
		})
	}
}

func verbose(o *nats.Options) error {
	o.Verbose, o.Pedantic = true, true
	return nil
}

func TestTLSFirstAndVerboseLastThroughARestart(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	s := testbed.StartServer(t, testbed.TLSFirst(ca.ServerConfig()))
	c := connectURL(t, s.URL(), nats.RootCAs(ca.File()), nats.TLSHandshakeFirst(), verbose)
	echo := subscribe(t, c)
	echo()
	s.Restart()
	awaitServer(t, c, s)
	echo()
}

func TestAccessorsAndGossipOptions(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t, 1)
	seed := cluster.Servers()[0]
	discovered := make(chan struct{}, 8)
	c := connectURL(t, seed.URL(), nats.DiscoveredServersHandler(func(*nats.Conn) { discovered <- struct{}{} }))
	assert.Empty(t, c.DiscoveredServers())

	joined := cluster.Add()
	testbed.Receive(t, discovered)
	assert.Equal(t, []string{seed.URL(), joined.URL()}, c.Servers())
	assert.Equal(t, []string{joined.URL()}, c.DiscoveredServers())
	assert.Len(t, c.ServerPool(), 2)
	assert.Equal(t, seed.URL(), c.ConnectedUrlRedacted())
	assert.Equal(t, seed.HostPort(), c.ConnectedAddr())
	assert.True(t, c.Snapshot().Connected)
	require.ErrorIs(t, c.SetServerPool(nil), errors.ErrUnsupported)
	assert.Equal(t, []string{seed.URL()}, connectURL(t, seed.URL(), nats.IgnoreDiscoveredServers()).Servers())

	c.Close()
	assert.Empty(t, c.ConnectedUrl())
	assert.False(t, c.Snapshot().Connected)
	_, err := c.TLSConnectionState()
	require.ErrorIs(t, err, nats.ErrDisconnected)
}
