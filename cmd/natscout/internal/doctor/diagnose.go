package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/text"
)

// diagnose returns all that there is to say of one server.
func (v *visit) diagnose(g announcements) Findings {
	findings := Findings{}
	switch {
	case v.cutShort:
		return append(findings, finding(Warning, OutOfTime, "The examination ended before this server had a result.", "Raise --timeout."))
	case v.mismatch != nil:
		findings = append(findings, *v.mismatch)
	case v.err != nil:
		findings = append(findings, v.diagnoseFailure(g))
	case v.lameDuck():
		findings = append(findings, finding(Warning, LameDuck, "The server says that it is in lame duck mode, and is about to close its clients.", v.awaitRestart()))
	case v.Draining:
		findings = append(findings, finding(Warning, Draining, "Its record is marked as draining, so clients move off it.",
			"Nothing, if it is about to be stopped. Otherwise clear the mark in "+v.recordNames("the source")+"."))
	}
	findings = append(findings, v.diagnoseChecks()...)
	if v.link != nil {
		findings = append(findings, expiring(v.chain())...)
	}
	findings = append(findings, v.diagnoseGossip(g)...)
	if v.loginUntried {
		findings = append(findings, finding(Note, LoginUntried, "The server requires a login. The relay sends those of its clients, so none was tried.",
			"To try one, run the doctor on the same sources with a client's login flags."))
	}
	if v.unknownProfile {
		findings = append(findings, v.profileNote())
	}
	return findings
}

func (v *visit) lameDuck() bool {
	info, authenticated := v.link.Info()
	return authenticated && info.LameDuckMode
}

func (v *visit) profileNote() Finding {
	cause := fmt.Sprintf(`Its record names the profile "%s", which only clients know. It was tried with this command's flags instead.`, text.Excerpt(v.Profile))
	if v.err == nil {
		return finding(Note, UnknownProfile, cause, "Check that every client defines that profile.")
	}
	return finding(Note, UnknownProfile, cause, "Before blaming the server, run again with that profile's TLS and login settings as flags.")
}

func (v *visit) diagnoseFailure(g announcements) Finding {
	if errors.Is(v.err, nats.ErrMaxConnectionsExceeded) || errors.Is(v.err, nats.ErrMaxAccountConnectionsExceeded) {
		return fault(ServerFull, "The server or the account has reached its limit of connections.", `Raise "max_connections", or look for clients that leak them.`)
	}
	if errors.Is(v.err, failover.ErrUnknownProfile) {
		return fault(UnknownProfile, fmt.Sprintf(`Its record names the profile "%s", which the file does not define.`, text.Excerpt(v.Profile)),
			`Add it to "profiles", or correct `+v.recordNames("the record")+".")
	}
	switch v.err.Stage {
	case failover.StageSettings:
		return fault(BadSettings, "The server was not dialled, because the settings for it cannot be used.", "Correct the flag or the file that the error names.")
	case failover.StageDNS, failover.StageTCP:
		return v.diagnoseReach(g)
	case failover.StageProxy:
		return v.diagnoseProxy()
	case failover.StageTLS:
		return v.diagnoseTLS(g)
	case failover.StageUpgrade:
		return v.diagnoseUpgrade()
	case failover.StageInfo:
		return v.diagnoseGreeting()
	}
	return v.diagnoseLogin()
}

// awaitRestart is the fix for a server that is stopping or has stopped.
func (v *visit) awaitRestart() string {
	return "Nothing, if it is being restarted. If it is gone for good, remove " + v.recordNames("it from the source") + "."
}

// orRemove ends the fix for a server whose record may be stale.
func (v *visit) orRemove() string {
	if len(v.records) == 0 {
		return ""
	}
	return " If it is gone for good, remove " + v.recordNames("") + "."
}

// recordNames names the server's records, or returns otherwise if none is known.
func (v *visit) recordNames(otherwise string) string {
	var names []string
	for _, r := range v.records {
		names = append(names, "the "+r.String())
	}
	return cmp.Or(some(names), otherwise)
}

// diagnoseReach explains a failure to get a socket. A server in lame duck mode
// has closed its listener, so from outside it looks like one that has stopped.
func (v *visit) diagnoseReach(g announcements) Finding {
	refused := errors.Is(v.err, syscall.ECONNREFUSED)
	switch {
	case v.Gossiped:
		return fault(AdvertisedUnreachable, g.origin(v.Key)+" It cannot be reached from here, so clients that fail over to it lose time.", v.role.advertise())
	case v.err.Stage == failover.StageDNS:
		return fault(NameUnresolved, "The name "+v.addr.Host+" cannot be resolved from here.", "Check its spelling, its DNS record, and this machine's resolver."+v.orRemove())
	case refused && v.Draining:
		return fault(LameDuck, "It refuses connections and its record is marked as draining: it is in lame duck mode, or has since stopped.", v.awaitRestart())
	case refused && g.has(v.Key):
		return fault(ConnectionRefused, "It refuses connections, though its cluster still announces it.",
			`Check for a firewall, and that the server's "listen" address is this one.`)
	case refused && g.comparable:
		return fault(NotAnnounced, "It refuses connections, and the servers that answered do not announce it. It may be in lame duck mode, or stopped, or never have been at this address.", v.awaitRestart())
	case refused:
		return fault(ConnectionRefused, "Nothing listens there: the server is stopped, in lame duck mode, or on another port.",
			`Check that it is running, and compare its "listen" address with this one.`+v.orRemove())
	}
	return fault(HostUnreachable, "No connection to that address can be made from here.", "Check that the host is up, and the routes and firewalls on the way."+v.orRemove())
}

func (v *visit) diagnoseProxy() Finding {
	status, answered := errors.AsType[*failover.StatusError](v.err)
	switch {
	case !answered:
		return fault(ProxyFailed, "The HTTP proxy cannot be reached, or did not open a tunnel.", "Check the proxy's address, and that it is running.")
	case status.Code == http.StatusProxyAuthRequired:
		return fault(ProxyFailed, "The HTTP proxy wants a login, or refused this one.", "Put the right user and password in the proxy's URL.")
	}
	return fault(ProxyFailed, "The HTTP proxy refused a tunnel to this server.", "Check that it allows CONNECT to this port, and can reach the server.")
}

func (v *visit) diagnoseUpgrade() Finding {
	status, answered := errors.AsType[*failover.StatusError](v.err)
	switch {
	case !answered:
		return fault(UpgradeFailed, "The port gave no valid answer to the WebSocket request.", `Check the port against the server's "websocket" block, and ws:// against wss://.`)
	case status.Code == http.StatusUnauthorized || status.Code == http.StatusForbidden:
		return fault(UpgradeFailed, "The WebSocket request was not allowed.", `Check the login that a reverse proxy wants, and the server's "allowed_origins".`)
	case status.Code >= http.StatusInternalServerError:
		return fault(UpgradeFailed, "The WebSocket request failed behind the port.", "Check that the reverse proxy can reach the server.")
	}
	return fault(UpgradeFailed, "The port speaks HTTP, and did not upgrade to WebSocket.", "Check the path, and that a reverse proxy passes on the Upgrade and Connection headers.")
}

func (v *visit) diagnoseGreeting() Finding {
	_, refused := errors.AsType[proto.ServerError](v.err)
	switch {
	case errors.Is(v.err, nats.ErrNoInfoReceived):
		return fault(NotNATS, "Something other than a NATS server answers on this port.", v.role.usePort())
	case refused:
		return fault(NoGreeting, "The server sent an error in place of its INFO.", "Look for the reason in its log.")
	case errors.Is(v.err, io.EOF) || errors.Is(v.err, syscall.ECONNRESET):
		return fault(NoGreeting, "The port accepts connections, and closes them without an INFO.", "If it is a load balancer, check that it has a healthy server behind it.")
	}
	return fault(NoGreeting, "The port accepts connections, and sends no valid INFO.", "Check that it is the "+v.role.port()+", and that the server is not frozen or overloaded.")
}
