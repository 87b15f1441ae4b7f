package doctor

import "github.com/natscout/natscout/internal/text"

// Finding is one diagnosis. Code is for programs; Cause and Fix are for
// people, and their wording may change.
type Finding struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Cause    string   `json:"cause"`
	Fix      string   `json:"fix"`
	// Remote is set in the findings of a [Report] that has remotes.
	Remote int `json:"remote,omitempty"`
}

// Severity says how much a finding matters.
type Severity string

// The severities.
const (
	Error   Severity = "error"   // a server or a source cannot be used
	Warning Severity = "warning" // it works, but needs attention
	Note    Severity = "note"    // it has no bearing on the verdict
)

// Code names a diagnosis.
type Code string

// Diagnoses of a source.
const (
	SourceFailed  Code = "source_failed"
	SourceEmpty   Code = "source_empty"
	SourceWarning Code = "source_warning"
	RecordSkipped Code = "record_skipped"
)

// Diagnoses of a server.
const (
	BadSettings           Code = "bad_settings"
	UnknownProfile        Code = "unknown_profile"
	NameUnresolved        Code = "name_unresolved"
	ConnectionRefused     Code = "connection_refused"
	HostUnreachable       Code = "host_unreachable"
	AdvertisedUnreachable Code = "advertised_unreachable"
	ProxyFailed           Code = "proxy_failed"
	UpgradeFailed         Code = "upgrade_failed"
	NoGreeting            Code = "no_greeting"
	NotNATS               Code = "not_nats"

	CertWrongName      Code = "cert_wrong_name"
	CertUnknownCA      Code = "cert_unknown_ca"
	CertExpired        Code = "cert_expired"
	CertNotYetValid    Code = "cert_not_yet_valid"
	CertExpiring       Code = "cert_expiring"
	ClientCertRequired Code = "client_cert_required"
	ClientCertRefused  Code = "client_cert_refused"
	TLSFirstRequired   Code = "tls_first_required"
	TLSFirstNotOffered Code = "tls_first_not_offered"
	TLSNotOffered      Code = "tls_not_offered"
	TLSFailed          Code = "tls_failed"

	MonitoringPort Code = "monitoring_port"
	RoutePort      Code = "route_port"
	GatewayPort    Code = "gateway_port"
	LeafPort       Code = "leaf_port"
	WebSocketPort  Code = "websocket_port"
	ClientPort     Code = "client_port"
	HTTPPort       Code = "http_port"

	LoginRequired Code = "login_required"
	LoginRefused  Code = "login_refused"
	LoginExpired  Code = "login_expired"
	LoginFailed   Code = "login_failed"
	LoginUntried  Code = "login_untried"
	ServerFull    Code = "server_full"

	LameDuck        Code = "lame_duck"
	Draining        Code = "draining"
	NotAnnounced    Code = "not_announced"
	GossipIgnored   Code = "gossip_ignored"
	GossipMalformed Code = "gossip_malformed"
	NoGossipAtLogin Code = "no_gossip_at_login"
	HealthFailed    Code = "health_failed"
	HealthUnknown   Code = "health_unknown"
	OutOfTime       Code = "out_of_time"
)

// Diagnoses of the list as a whole.
const (
	MixedClusters  Code = "mixed_clusters"
	SplitCluster   Code = "split_cluster"
	SplitUnchecked Code = "split_unchecked"
	Standalone     Code = "standalone_servers"
)

// Findings are the diagnoses of one thing, the most severe first.
type Findings []Finding

func (fs Findings) status() Status {
	status := OK
	for _, f := range fs {
		switch f.Severity {
		case Error:
			return Failed
		case Warning:
			status = Warned
		}
	}
	return status
}

// finding escapes the texts, which may quote a peer or a registry.
func finding(severity Severity, code Code, cause, fix string) Finding {
	return Finding{Code: code, Severity: severity, Cause: text.Escape(cause), Fix: text.Escape(fix)}
}

func errorFinding(code Code, cause, fix string) Finding { return finding(Error, code, cause, fix) }
