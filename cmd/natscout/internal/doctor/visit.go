package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"time"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/catalog"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/engine"
	"github.com/natscout/natscout/internal/text"
)

// visit holds the facts of the attempt on one server.
type visit struct {
	catalog.Entry
	role           role
	terms          terms
	records        []Record
	addr           address.Address
	settings       discovery.Settings
	unknownProfile bool

	link         *dial.Link // closed; nil if the server did not greet
	login        *Login     // nil if none was sent
	err          *failover.AttemptError
	cutShort     bool     // err is only the end of the examination
	loginUntried bool     // the server wants a login that only a relay's clients have
	mismatch     *Finding // the port is not what its URL and the settings say
	gossip       heard
	checks       []Check
	reach        *reach // nil if the server has no known peer

	offeredCertificate bool // known only if the server objected
}

// try connects and logs in as a client would, and hangs up.
func (e *exam) try(ctx context.Context, v *visit) {
	v.addr, _ = address.Parse(v.URL) // the catalog has checked it
	v.err = e.connect(ctx, v)
	switch {
	case v.err == nil:
		e.readGossip(v)
		return
	case e.passLogin && v.loginRequired():
		v.err, v.loginUntried = nil, true
		return
	}
	v.offeredCertificate = certificateAlert(v.err) && v.hasCertificate(ctx)
	v.cutShort = ctx.Err() != nil && errors.Is(v.err, context.Cause(ctx))
	if !v.cutShort && v.link == nil && v.wrongProtocol() {
		v.mismatch = e.identify(ctx, v)
	}
}

func (e *exam) connect(ctx context.Context, v *visit) *failover.AttemptError {
	var err error
	v.settings, err = engine.SettingsFor(&e.cfg, v.Server)
	if errors.Is(err, failover.ErrUnknownProfile) && !e.fromFile {
		// Profiles live in the clients, so not knowing one is no fault of the server.
		bare := v.Server
		bare.Profile, v.unknownProfile = "", true
		v.settings, err = engine.SettingsFor(&e.cfg, bare)
	}
	if err != nil || ctx.Err() != nil {
		return &failover.AttemptError{Server: v.Server, Stage: failover.StageSettings, Err: errors.Join(err, context.Cause(ctx))}
	}

	l, failure := e.dialer.Dial(ctx, dial.Target{Server: v.Server, Settings: v.settings})
	if failure != nil {
		return failure
	}
	defer l.Close()
	v.link = l
	info, _ := l.Info()
	if v.mismatch = v.role.wrongPort(info, v.terms); v.mismatch != nil {
		return &failover.AttemptError{Server: v.Server, Stage: failover.StageInfo, Err: errors.New("not a " + v.role.port() + ", so no login was sent")}
	}
	return l.Login(ctx, notedHello{v.role.hello(), v})
}

func (v *visit) loggedIn() bool { return v.err == nil && !v.loginUntried }

// hasCertificate reports whether v's settings hold a client certificate.
func (v *visit) hasCertificate(ctx context.Context) bool {
	cfg := v.settings.TLS
	if v.settings.GetTLS != nil {
		cfg, _ = v.settings.GetTLS(ctx, v.Clone()) // it worked for the attempt
	}
	return cfg != nil && (len(cfg.Certificates) > 0 || cfg.GetClientCertificate != nil)
}

// describe turns the facts into the report's entry.
func (v *visit) describe(g announcements) Server {
	s := Server{
		URL: v.String(), Source: text.Escape(v.Source), Records: v.records,
		Announced: g.has(v.Key), AnnouncedBy: g.by[v.Key], AdvertisedBy: g.owner[v.Key],
		Name: text.Excerpt(v.Name), Profile: text.Excerpt(v.Profile), Draining: v.Draining,
		Passed: v.passed(), Login: v.login, Health: v.checks, Findings: v.diagnose(g),
	}
	s.Status = s.Findings.status()
	switch {
	case v.cutShort:
		s.Status = Untried
	case v.err != nil:
		s.Failure = &Failure{Stage: v.err.Stage, Error: text.Escape(v.err.Err.Error())}
	}
	if chain := v.chain(); len(chain) > 0 {
		s.Certificate = describeCertificate(chain[0])
	}
	if v.link == nil {
		return s
	}

	info, _ := v.link.Info()
	s.RTT = float64(v.link.RTT().Microseconds()) / float64(time.Millisecond/time.Microsecond)
	s.Transport = new(v.link.Transport())
	s.Info = &Info{
		ID: text.Excerpt(info.ID), Name: text.Excerpt(info.Name), Version: text.Excerpt(info.Version),
		Cluster: text.Excerpt(info.Cluster), JetStream: info.JetStream, AuthRequired: info.AuthRequired, MaxPayload: info.MaxPayload,
	}
	if state, ok := v.link.TLS(); ok {
		s.TLS = &TLS{Version: tls.VersionName(state.Version), Cipher: tls.CipherSuiteName(state.CipherSuite), First: v.tlsFirst()}
	}
	return s
}

// tlsFirst reports whether the attempt began with a TLS handshake.
func (v *visit) tlsFirst() bool {
	s := v.settings
	return s.TLSFirst || v.addr.WebSocket() && (v.addr.Secure() || s.TLS != nil || s.GetTLS != nil)
}

// passed returns the stages that came before the failure, if there was one.
func (v *visit) passed() []failover.Stage {
	stages := []failover.Stage{}
	add := func(stage failover.Stage, applies bool) {
		if applies {
			stages = append(stages, stage)
		}
	}
	proxied := v.settings.Proxy != nil && v.settings.Proxy.URL != ""
	usedTLS := v.link != nil && v.link.Transport().TLS || v.err != nil && v.err.Stage == failover.StageTLS
	add(failover.StageProxy, proxied)
	add(failover.StageDNS, !proxied && !v.addr.IsIP())
	add(failover.StageTCP, !proxied)
	add(failover.StageTLS, v.tlsFirst())
	add(failover.StageUpgrade, v.addr.WebSocket())
	add(failover.StageInfo, true)
	add(failover.StageTLS, usedTLS && !v.tlsFirst())
	add(failover.StageLogin, !v.loginUntried)
	if v.err == nil {
		return stages
	}
	return stages[:max(0, slices.Index(stages, v.err.Stage))]
}
