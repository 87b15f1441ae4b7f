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
func (r role) wrongPort(info proto.Info) *Finding {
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
		return new(fault(LeafPort, "This is the port for leaf nodes.", r.usePort()+" To check a hub, add --leaf."))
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

// dialect is one way to open a conversation with a port.
type dialect struct{ http, tls bool }

// identify tries the port in every dialect at once. It returns nil if that
// shows nothing to be wrong with the choice of port.
func (e *exam) identify(ctx context.Context, v *visit) *Finding {
	ctx, cancel := context.WithTimeout(ctx, e.dialer.Timeout)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()

	dialects := []dialect{{}, {tls: true}, {http: true}, {http: true, tls: true}}
	switch {
	case v.err.Stage == failover.StageTLS && !v.tlsFirst():
		dialects = []dialect{{}} // it has greeted in the clear
	case len(v.chain()) > 0 || certificateAlert(v.err):
		dialects = []dialect{{tls: true}, {http: true, tls: true}} // it has spoken TLS
	}
	answers := make(chan answer, len(dialects))
	for _, d := range dialects {
		wg.Go(func() { answers <- e.probe(ctx, v, d) })
	}
	var best answer
	for range dialects {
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

// answer is what a probe has shown.
type answer struct {
	dialect
	finding *Finding
	certain bool // no other probe can know better
}

// knock goes no further than the greeting. It sends no login, header or query,
// and so has no need to verify a certificate, which could only hide the answer.
func (e *exam) knock(ctx context.Context, v *visit, d dialect, path string) (*dial.Link, *failover.AttemptError) {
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
func (e *exam) servesAnyPath(ctx context.Context, v *visit, d dialect) bool {
	l, err := e.knock(ctx, v, d, "/natscout-doctor")
	if err == nil {
		_ = l.Close()
		return true
	}
	status, ok := errors.AsType[*failover.StatusError](err)
	return ok && status.Code == http.StatusOK
}

// probe tries the port in one dialect.
func (e *exam) probe(ctx context.Context, v *visit, d dialect) answer {
	a, asTried := answer{dialect: d}, d == dialect{http: v.addr.WebSocket(), tls: v.tlsFirst()}
	// A WebSocket port upgrades on any path, and a monitoring port serves this one.
	l, err := e.knock(ctx, v, d, "/varz")
	if err == nil {
		defer l.Close()
		info, _ := l.Info()
		knocked := role{leaf: v.role.leaf && !d.http} // a WebSocket port takes a knock for a client's
		if a.finding, a.certain = knocked.wrongPort(info), true; a.finding == nil && !asTried {
			a.finding = new(v.wrongDialect(d))
		}
		return a
	}

	status, isHTTP := errors.AsType[*failover.StatusError](err)
	switch isHTTP = isHTTP && err.Stage == failover.StageUpgrade; {
	case isHTTP && status.Code == http.StatusOK && !e.servesAnyPath(ctx, v, d):
		a.certain = true
		a.finding = new(fault(MonitoringPort, "This port serves /varz over HTTP, as the monitoring port does.", v.role.usePort()))
	case isHTTP && !v.addr.WebSocket():
		a.finding = new(fault(HTTPPort, fmt.Sprintf("This port speaks HTTP (status %d), not NATS.", status.Code),
			"Use the "+v.role.port()+". If this is a reverse proxy for WebSocket, use a ws:// or wss:// URL with its path."))
	case d == dialect{tls: true} && !v.tlsFirst() && !v.addr.WebSocket() && certificateAlert(err):
		a.finding = new(fault(TLSFirstRequired, "This port expects TLS before INFO, and a client certificate.",
			"Add --tlsfirst, --tlscert and --tlskey. A route, gateway or wss port with mutual TLS looks the same: check that it is the "+v.role.port()+"."))
	}
	return a
}

// wrongDialect explains that the server greets in d, which the attempt did not speak.
func (v *visit) wrongDialect(d dialect) Finding {
	at := func(scheme string) string { return scheme + "://" + v.addr.HostPort() }
	switch {
	case d.http && d.tls:
		return fault(WebSocketPort, "This is a WebSocket port with TLS.", "Use "+at(address.WSS)+".")
	case d.http && v.tlsFirst():
		return fault(WebSocketPort, "This is a WebSocket port without TLS.", "Use "+at(address.WS)+", and no TLS flags.")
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
			"Add --tlsfirst. Go programs set TLSFirst in their Settings, or nats.TLSHandshakeFirst.")
	}
	return fault(TLSFirstNotOffered, "The server sends INFO before any TLS.",
		`Leave out --tlsfirst, or set "handshake_first" in the server's "tls" block.`)
}
