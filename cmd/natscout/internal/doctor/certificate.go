package doctor

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/internal/text"
)

// expiryNotice is how long before its end a certificate is pointed out.
const expiryNotice = 14 * 24 * time.Hour

const renewFix = "Renew the certificate and reload the server."

// chain returns the server's certificates, its own first, accepted or not.
func (a *attempt) chain() []*x509.Certificate {
	if a.link != nil {
		state, _ := a.link.TLS()
		if len(state.VerifiedChains) > 0 {
			return state.VerifiedChains[0]
		}
		return state.PeerCertificates
	}
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](a.err); ok {
		return refused.UnverifiedCertificates
	}
	return nil
}

func describeCertificate(c *x509.Certificate) *Certificate {
	names := []string{}
	for _, name := range c.DNSNames {
		names = append(names, text.Excerpt(name))
	}
	for _, ip := range c.IPAddresses {
		names = append(names, ip.String())
	}
	return &Certificate{
		Subject: text.Excerpt(c.Subject.String()), Issuer: text.Excerpt(c.Issuer.String()),
		Names: names, NotBefore: c.NotBefore.UTC(), NotAfter: c.NotAfter.UTC(),
	}
}

// diagnoseTLS explains a failure of the TLS stage.
func (a *attempt) diagnoseTLS(g announcements) Finding {
	if wrong, ok := errors.AsType[x509.HostnameError](a.err); ok {
		return a.wrongName(wrong, g)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](a.err); ok && invalid.Reason == x509.Expired {
		if time.Now().Before(invalid.Cert.NotBefore) {
			return errorFinding(CertNotYetValid, "The certificate is not valid until "+formatTime(invalid.Cert.NotBefore)+".", "Check this machine's clock, and the issuer's.")
		}
		return errorFinding(CertExpired, "The certificate expired on "+formatTime(invalid.Cert.NotAfter)+".", renewFix)
	}
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](a.err)
	_, noRoots := errors.AsType[x509.SystemRootsError](a.err)
	switch chain := a.chain(); {
	case (unknownCA || noRoots) && len(chain) > 0:
		return errorFinding(CertUnknownCA, "The certificate is issued by "+text.Excerpt(chain[0].Issuer.String())+", which is not trusted here.",
			"Give that authority's certificate with "+a.names.ca+", and check that the server sends its intermediate certificates.")
	case errors.Is(a.err, nats.ErrSecureConnWanted):
		return errorFinding(TLSNotOffered, "TLS is asked for, and the server does not offer it.",
			`Give the server a "tls" block, or use a nats:// URL and no `+a.names.tls+".")
	case certificateAlert(a.err) && a.offeredCertificate:
		return errorFinding(ClientCertRefused, "The server does not accept this client certificate.",
			`Use one that is in date, and issued by the authority in the server's "ca_file".`)
	case certificateAlert(a.err):
		return errorFinding(ClientCertRequired, "The server requires a client certificate.", "Give one with "+a.names.certificate+".")
	}
	return errorFinding(TLSFailed, "The TLS handshake failed.",
		"The server's log has its side. Check TLS versions and ciphers, and whether it wants a client certificate.")
}

func (a *attempt) wrongName(wrong x509.HostnameError, g announcements) Finding {
	cause := "The certificate has no subject alternative name, so it is not valid for " + wrong.Host + "."
	if names := describeCertificate(wrong.Certificate).Names; len(names) > 0 {
		cause = fmt.Sprintf("The certificate is for %s, not for %s.", joinFew(names), wrong.Host)
	}
	if a.Gossiped {
		return errorFinding(CertWrongName, cause+" "+g.origin(a.Key), "Add that name to it, or set this server's "+a.role.advertiseKey()+" to a name that it has.")
	}
	if isKubernetes(a.Source) {
		return errorFinding(CertWrongName, cause, "Give a name in the certificate in the source, as in ?tls_name=NAME, or reissue it with this one.")
	}
	return errorFinding(CertWrongName, cause, "List the server under a name in the certificate, or reissue it with this one.")
}

// certificateAlert reports whether the peer objects to the client's certificate
// or to the lack of one. crypto/tls tells its alerts apart only by their text.
func certificateAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate")
}

// diagnoseExpiry points out the first certificate of the chain to end, if that is
// soon. One that was issued for only days is a warning in its last third alone,
// since it is presumably renewed by a machine.
func diagnoseExpiry(chain []*x509.Certificate) Findings {
	if len(chain) == 0 {
		return nil
	}
	c := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	left := time.Until(c.NotAfter)
	if left > expiryNotice {
		return nil
	}
	cause := "The certificate expires on " + formatTime(c.NotAfter) + "."
	if c != chain[0] {
		cause = "The certificate of its issuer " + text.Excerpt(c.Subject.String()) + " expires on " + formatTime(c.NotAfter) + "."
	}
	if left > c.NotAfter.Sub(c.NotBefore)/3 {
		return Findings{finding(Note, CertExpiring, cause, "It is short-lived: make sure that something renews it.")}
	}
	return Findings{finding(Warning, CertExpiring, cause, renewFix)}
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 at 15:04 MST") }
