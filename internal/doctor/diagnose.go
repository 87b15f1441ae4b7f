package doctor

import (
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
func (v *visit) diagnose(g hearsay) Findings {
	findings := Findings{}
	switch {
	case v.cutShort:
		return append(findings, finding(Warning, OutOfTime, "The examination ended before this server had a result.", "Raise --timeout."))
	case v.mismatch != nil:
		findings = append(findings, *v.mismatch)
	case v.err != nil:
		findings = append(findings, v.diagnoseFailure(g))
	case v.lameDuck():
		findings = append(findings, finding(Warning, LameDuck, "The server says that it is in lame duck mode, and is about to close its clients.", awaitRestart))
	case v.Draining:
		findings = append(findings, finding(Warning, Draining, "Its record is marked as draining, so clients move off it.",
			"Nothing, if it is about to be stopped. Otherwise clear the mark in the source."))
	}
	if v.link != nil {
		findings = append(findings, expiring(v.chain())...)
	}
	if v.frontDoor {
		findings = append(findings, v.role.gossipIgnored())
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

func (v *visit) diagnoseFailure(g hearsay) Finding {
	if errors.Is(v.err, nats.ErrMaxConnectionsExceeded) || errors.Is(v.err, nats.ErrMaxAccountConnectionsExceeded) {
		return fault(ServerFull, "The server or the account has reached its limit of connections.", `Raise "max_connections", or look for clients that leak them.`)
	}
	switch v.err.Stage {
	case failover.StageSettings:
		return fault(BadSettings, "The server was not dialled, because the settings for it cannot be used.", "Correct the flag or the file that the error names.")
	case failover.StageDNS, failover.StageTCP:
		return v.diagnoseReach(g)
	case failover.StageProxy:
		return v.diagnoseProxy()
	case failover.StageTLS:
		return v.diagnoseTLS()
	case failover.StageUpgrade:
		return v.diagnoseUpgrade()
	case failover.StageInfo:
		return v.diagnoseGreeting()
	}
	return v.diagnoseLogin()
}

const awaitRestart = "Nothing, if it is being restarted. If it is gone for good, remove it from the source."

// diagnoseReach explains a failure to get a socket. A server in lame duck mode
// has closed its listener, so from outside it looks like one that has stopped.
func (v *visit) diagnoseReach(g hearsay) Finding {
	refused := errors.Is(v.err, syscall.ECONNREFUSED)
	switch {
	case v.Gossiped:
		return fault(AdvertisedUnreachable, "The cluster advertises this address, and it cannot be reached from here. Clients that fail over to it lose time.", v.role.advertise())
	case v.err.Stage == failover.StageDNS:
		return fault(NameUnresolved, "The name "+v.addr.Host+" cannot be resolved from here.", "Check its spelling, its DNS record, and this machine's resolver.")
	case refused && v.Draining:
		return fault(LameDuck, "It refuses connections and its record is marked as draining: it is in lame duck mode, or has since stopped.", awaitRestart)
	case refused && g.announced[v.Key]:
		return fault(ConnectionRefused, "It refuses connections, though its cluster still announces it.",
			`Check for a firewall, and that the server's "listen" address is this one.`)
	case refused && g.comparable:
		return fault(NotAnnounced, "It refuses connections, and the servers that answered do not announce it. It may be in lame duck mode, or stopped, or never have been at this address.", awaitRestart)
	case refused:
		return fault(ConnectionRefused, "Nothing listens there: the server is stopped, in lame duck mode, or on another port.",
			`Check that it is running, and compare its "listen" address with this one.`)
	}
	return fault(HostUnreachable, "No connection to that address can be made from here.", "Check that the host is up, and the routes and firewalls on the way.")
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

func (v *visit) diagnoseLogin() Finding {
	switch {
	case errors.Is(v.err, nats.ErrAuthExpired), errors.Is(v.err, nats.ErrAuthRevoked), errors.Is(v.err, nats.ErrAccountAuthExpired):
		return fault(LoginExpired, "The user or its account has expired or been revoked.", "Get new credentials.")
	case errors.Is(v.err, nats.ErrAuthorization) && v.settings.Login == nil:
		return fault(LoginRequired, "The server requires a login, and none was given.", "Give --creds, --nkey, --token, or --user and --password.")
	case errors.Is(v.err, nats.ErrAuthorization):
		return fault(LoginRefused, "The server refused the login.", "Check that the credentials are current and meant for this server. Its log has the reason.")
	}
	return fault(LoginFailed, "The login could not be completed.", "Check the credentials if the error names them, and otherwise the server's log.")
}
