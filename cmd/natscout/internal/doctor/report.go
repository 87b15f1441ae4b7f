package doctor

import (
	"slices"
	"time"

	"github.com/natscout/natscout/failover"
)

// Report is the result of an examination. Its JSON form is the output of
// "natscout doctor --json": fields and codes may be added, but never changed.
// Its strings hold no control characters, and no list is written as null.
type Report struct {
	Verdict Verdict  `json:"verdict"`
	Sources []Source `json:"sources"`
	// Servers holds the listed servers in their order, then the gossiped ones.
	Servers []Server `json:"servers"`
	// Findings holds what concerns the list as a whole.
	Findings Findings `json:"findings"`
	// Remotes is set for a leaf node's file. Each source, server and finding
	// above then has the number of its remote.
	Remotes []Remote `json:"remotes,omitempty"`
}

// Remote sums up one remote of a leaf node.
type Remote struct {
	// Number counts from 1, as the leaf node's log and metrics do.
	Number int `json:"number"`
	// Account is the local account that it links.
	Account string  `json:"account"`
	Verdict Verdict `json:"verdict"`
}

// Verdict sums up a report.
type Verdict string

// The verdicts.
const (
	Healthy     Verdict = "healthy"     // there is no error and no warning
	Degraded    Verdict = "degraded"    // there is one, but a client can connect
	Unreachable Verdict = "unreachable" // no server accepted the connection
)

// Status sums up a source or a server.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Warned  Status = "warning" // it works, and has a finding that is a warning
	Failed  Status = "failed"
	Untried Status = "untried" // time ran out before a result
)

// Source is what one backend answered.
type Source struct {
	Name     string   `json:"name"`
	Status   Status   `json:"status"`
	Servers  int      `json:"server_count"`
	Findings Findings `json:"findings"`
	Remote   int      `json:"remote,omitempty"`
}

// Server is the outcome of the attempt on one address.
type Server struct {
	URL    string `json:"url"`
	Status Status `json:"status"`
	// Source is the backend that listed it, or "gossip" if none did.
	Source string `json:"source"`
	// Announced says that a server which accepted the login gossips this address.
	Announced bool `json:"announced"`
	// AnnouncedBy names those servers.
	AnnouncedBy []string `json:"announced_by,omitempty"`
	// AdvertisedBy names the one that announces this address as its own, if that
	// server was reached at another address.
	AdvertisedBy string `json:"advertised_by,omitempty"`
	// Records are the entries in Consul or etcd that list it.
	Records []Record `json:"records,omitempty"`
	Remote  int      `json:"remote,omitempty"`
	// Name, Profile and Draining are from its record.
	Name     string `json:"name"`
	Profile  string `json:"profile"`
	Draining bool   `json:"draining"`

	// Passed holds the stages that succeeded, in their order.
	Passed  []failover.Stage `json:"passed_stages"`
	Failure *Failure         `json:"failure,omitempty"`
	// Login is what was sent to log in, whether or not it was accepted.
	Login *Login `json:"login,omitempty"`

	// RTT, Info and Transport are known once the server has greeted.
	RTT       float64             `json:"rtt_ms,omitempty"`
	Info      *Info               `json:"info,omitempty"`
	Transport *failover.Transport `json:"transport,omitempty"`
	TLS       *TLS                `json:"tls,omitempty"`
	// Certificate is the server's own, whether or not it was accepted.
	Certificate *Certificate `json:"certificate,omitempty"`

	// Health has the results of the configured checks, if the login was accepted.
	Health []Check `json:"health,omitempty"`
	// CannotReach has the URLs of the servers of its cluster that it is cut off from.
	CannotReach []string `json:"cannot_reach,omitempty"`

	Findings Findings `json:"findings"`
}

// Check is what one health check says of a server.
type Check struct {
	Name   string      `json:"check"`
	Result CheckResult `json:"result"`
	Error  string      `json:"error,omitempty"`
}

// CheckResult is the outcome of a health check.
type CheckResult string

// The results.
const (
	CheckPassed  CheckResult = "passed"
	CheckFailed  CheckResult = "failed"
	CheckUnknown CheckResult = "unknown" // it says nothing against the server
)

// Connected reports whether the attempt on the server succeeded.
func (s Server) Connected() bool { return s.Status == OK || s.Status == Warned }

// Record is an entry in a registry.
type Record struct {
	Source string `json:"source"`
	// Registry is "consul" or "etcd".
	Registry string `json:"registry"`
	// ID is a Consul service ID or an etcd key.
	ID string `json:"id"`
	// Node is the Consul node that has the service.
	Node string `json:"node,omitempty"`
}

// Login is the part of some credentials that is no secret.
type Login struct {
	Method Method `json:"method"`
	// User is the user's name, or the name in a JWT.
	User string `json:"user,omitempty"`
	// NKey is the user's public key.
	NKey string `json:"nkey,omitempty"`
	// Expires is the expiry of a JWT that has one.
	Expires *time.Time `json:"expires,omitempty"`
}

// Method is a way to log in.
type Method string

// The methods.
const (
	ByPassword Method = "password"
	ByToken    Method = "token"
	ByNKey     Method = "nkey"
	ByJWT      Method = "jwt"
)

// Failure is where an attempt stopped, and the error that a client would get.
type Failure struct {
	Stage failover.Stage `json:"stage"`
	Error string         `json:"error"`
}

// Info is what a server says of itself, under the names that its INFO uses.
type Info struct {
	ID           string `json:"server_id"`
	Name         string `json:"server_name"`
	Version      string `json:"version"`
	Cluster      string `json:"cluster"`
	JetStream    bool   `json:"jetstream"`
	AuthRequired bool   `json:"auth_required"`
	MaxPayload   int64  `json:"max_payload"`
}

// TLS is what a TLS handshake agreed on.
type TLS struct {
	Version string `json:"version"`
	Cipher  string `json:"cipher"`
	// First says that the handshake came before INFO.
	First bool `json:"first"`
}

// Certificate describes a server's certificate.
type Certificate struct {
	Subject   string    `json:"subject"`
	Issuer    string    `json:"issuer"`
	Names     []string  `json:"names"`
	NotBefore time.Time `json:"not_before"`
	NotAfter  time.Time `json:"not_after"`
}

func (r *Report) verdict() Verdict {
	switch {
	case !slices.ContainsFunc(r.Servers, Server.Connected):
		return Unreachable
	case r.Findings.status() != OK,
		slices.ContainsFunc(r.Sources, func(s Source) bool { return s.Status != OK }),
		slices.ContainsFunc(r.Servers, func(s Server) bool { return s.Status != OK }):
		return Degraded
	}
	return Healthy
}
