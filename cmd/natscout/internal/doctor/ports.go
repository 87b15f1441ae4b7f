package doctor

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
)

// wrongPort recognises the INFO of a port that is not meant for the role.
func (r role) wrongPort(info proto.Info, t terms) *Finding {
	var marks struct {
		Gateway string `json:"gateway"`
		Route   bool   `json:"lnoc"`
		Leaf    bool   `json:"info_on_connect"`
	}
	_ = json.Unmarshal(info.JSON, &marks) // a mark of another type is no mark
	switch forLeaves := marks.Leaf || len(info.LeafURLs) > 0; {
	case marks.Gateway != "":
		return new(fault(GatewayPort, "This is the gateway port, where other clusters connect.", r.usePort()))
	case marks.Route:
		return new(fault(RoutePort, "This is the route port, where the servers of a cluster connect.", r.usePort()))
	case forLeaves && !r.leaf:
		return new(fault(LeafPort, "This is the port for leaf nodes.", r.usePort()+" To check a hub, add "+t.leaf+"."))
	case !forLeaves && r.leaf:
		return new(fault(ClientPort, "This is the port for clients.", r.usePort()))
	}
	return nil
}

// wrongProtocol reports whether the failure may come of speaking the wrong
// protocol to the port.
func (v *visit) wrongProtocol() bool {
	switch v.err.Stage {
	case failover.StageTLS, failover.StageUpgrade, failover.StageInfo:
		_, spokeNATS := errors.AsType[proto.ServerError](v.err)
		return !spokeNATS
	}
	return false
}

// opening is one way to start a connection: with or without TLS, and HTTP.
type opening struct{ http, tls bool }

// identify tries the port with every opening at once. It returns nil if that
// shows nothing to be wrong with the choice of port.
func (e *exam) identify(ctx context.Context, v *visit) *Finding {
	ctx, cancel := context.WithTimeout(ctx, e.dialer.Timeout)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()

	openings := []opening{{}, {tls: true}, {http: true}, {http: true, tls: true}}
	switch {
	case v.err.Stage == failover.StageTLS && !v.tlsFirst():
		openings = []opening{{}} // it has greeted in the clear
	case len(v.chain()) > 0 || certificateAlert(v.err):
		openings = []opening{{tls: true}, {http: true, tls: true}} // it has spoken TLS
	}
	answers := make(chan answer, len(openings))
	for _, d := range openings {
		wg.Go(func() { answers <- e.tryOpening(ctx, v, d) })
	}
	var best answer
	for range openings {
		a := <-answers
		if a.certain {
			return a.finding
		}
		if a.finding != nil && (best.finding == nil || a.tls) {
			best = a // an HTTPS port also answers plain HTTP, with an error
		}
	}
	return best.finding
}

// answer is what one opening has shown.
type answer struct {
	opening
	finding *Finding
	certain bool // no other opening can know better
}

// greet goes no further than the greeting. It sends no login, header or query,
// and so has no need to verify a certificate, which could only hide the answer.
func (e *exam) greet(ctx context.Context, v *visit, d opening, path string) (*dial.Link, *failover.AttemptError) {
	addr := address.Address{Scheme: address.NATS, Host: v.addr.Host, Port: v.addr.Port}
	if d.http {
		addr.Scheme, addr.Path = address.WS, path
	}
	target := dial.Target{Server: v.Server, Settings: discovery.Settings{
		Proxy: v.settings.Proxy, Resolver: v.settings.Resolver, TLSName: v.settings.TLSName, TLSFirst: d.tls,
	}}
	target.Server.URL = addr.String()
	if d.tls {
		target.Settings.TLS = &tls.Config{InsecureSkipVerify: true}
	}
	dialer := e.dialer
	dialer.NoTLS, dialer.Leaf = !d.tls, false // a leaf node would add to the path
	return dialer.Dial(ctx, target)
}

// servesAnyPath tells a web server that answers everything from a monitoring port.
func (e *exam) servesAnyPath(ctx context.Context, v *visit, d opening) bool {
	l, err := e.greet(ctx, v, d, "/natscout-doctor")
	if err == nil {
		_ = l.Close()
		return true
	}
	status, ok := errors.AsType[*failover.StatusError](err)
	return ok && status.Code == http.StatusOK
}

// tryOpening tries the port with one opening.
func (e *exam) tryOpening(ctx context.Context, v *visit, d opening) answer {
	a, asTried := answer{opening: d}, d == opening{http: v.addr.WebSocket(), tls: v.tlsFirst()}
	// A WebSocket port upgrades on any path, and a monitoring port serves this one.
	l, err := e.greet(ctx, v, d, "/varz")
	if err == nil {
		defer l.Close()
		info, _ := l.Info()
		as := role{leaf: v.role.leaf && !d.http} // To a WebSocket port, a greeting is a client's.
		a.finding, a.certain = as.wrongPort(info, v.terms), true
		if a.finding == nil && !asTried {
			a.finding = new(v.wrongOpening(d))
		}
		return a
	}

	status, isHTTP := errors.AsType[*failover.StatusError](err)
	isHTTP = isHTTP && err.Stage == failover.StageUpgrade
	switch {
	case isHTTP && status.Code == http.StatusOK && !e.servesAnyPath(ctx, v, d):
		a.certain = true
		a.finding = new(fault(MonitoringPort, "This port serves /varz over HTTP, as the monitoring port does.", v.role.usePort()))
	case isHTTP && !v.addr.WebSocket():
		a.finding = new(fault(HTTPPort, fmt.Sprintf("This port speaks HTTP (status %d), not NATS.", status.Code),
			"Use the "+v.role.port()+". If this is a reverse proxy for WebSocket, use a ws:// or wss:// URL with its path."))
	case d == opening{tls: true} && !v.tlsFirst() && !v.addr.WebSocket() && certificateAlert(err):
		a.finding = new(fault(TLSFirstRequired, "This port expects TLS before INFO, and a client certificate.",
			"Add "+v.terms.tlsFirst+", with "+v.terms.certificate+". A route, gateway or wss port with mutual TLS looks the same: check that it is the "+v.role.port()+"."))
	}
	return a
}

// wrongOpening explains that the server greets after d, which the attempt did not use.
func (v *visit) wrongOpening(d opening) Finding {
	at := func(scheme string) string { return scheme + "://" + v.addr.HostPort() }
	switch {
	case d.http && d.tls:
		return fault(WebSocketPort, "This is a WebSocket port with TLS.", "Use "+at(address.WSS)+".")
	case d.http && v.tlsFirst():
		return fault(WebSocketPort, "This is a WebSocket port without TLS.", "Use "+at(address.WS)+", and no "+v.terms.tls+".")
	case d.http:
		return fault(WebSocketPort, "This is a WebSocket port.", "Use "+at(address.WS)+".")
	case v.addr.WebSocket():
		code := ClientPort
		if v.role.leaf {
			code = LeafPort
		}
		return fault(code, "This is the plain "+v.role.port()+", not the WebSocket port.",
			"Use "+at(address.NATS)+`, or the port in the server's "websocket" block.`)
	case d.tls:
		return fault(TLSFirstRequired, "The server expects TLS before INFO: it greeted when tried that way.",
			"Add "+v.terms.tlsFirst+". Go programs set TLSFirst in their Settings, or nats.TLSHandshakeFirst.")
	}
	return fault(TLSFirstNotOffered, "The server sends INFO before any TLS.",
		"Leave out "+v.terms.tlsFirst+`, or set "handshake_first" in the server's "tls" block.`)
}
