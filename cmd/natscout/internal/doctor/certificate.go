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

const renew = "Renew the certificate and reload the server."

// chain returns the server's certificates, its own first, accepted or not.
func (v *visit) chain() []*x509.Certificate {
	if v.link != nil {
		state, _ := v.link.TLS()
		if len(state.VerifiedChains) > 0 {
			return state.VerifiedChains[0]
		}
		return state.PeerCertificates
	}
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](v.err); ok {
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
func (v *visit) diagnoseTLS(g announcements) Finding {
	if wrong, ok := errors.AsType[x509.HostnameError](v.err); ok {
		return v.wrongName(wrong, g)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](v.err); ok && invalid.Reason == x509.Expired {
		if time.Now().Before(invalid.Cert.NotBefore) {
			return fault(CertNotYetValid, "The certificate is not valid until "+stamp(invalid.Cert.NotBefore)+".", "Check this machine's clock, and the issuer's.")
		}
		return fault(CertExpired, "The certificate expired on "+stamp(invalid.Cert.NotAfter)+".", renew)
	}
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](v.err)
	_, noRoots := errors.AsType[x509.SystemRootsError](v.err)
	switch chain := v.chain(); {
	case (unknownCA || noRoots) && len(chain) > 0:
		return fault(CertUnknownCA, "The certificate is issued by "+text.Excerpt(chain[0].Issuer.String())+", which is not trusted here.",
			"Give that authority's certificate with "+v.terms.ca+", and check that the server sends its intermediate certificates.")
	case errors.Is(v.err, nats.ErrSecureConnWanted):
		return fault(TLSNotOffered, "TLS is asked for, and the server does not offer it.",
			`Give the server a "tls" block, or use a nats:// URL and no `+v.terms.tls+".")
	case certificateAlert(v.err) && v.offeredCertificate:
		return fault(ClientCertRefused, "The server does not accept this client certificate.",
			`Use one that is in date, and issued by the authority in the server's "ca_file".`)
	case certificateAlert(v.err):
		return fault(ClientCertRequired, "The server requires a client certificate.", "Give one with "+v.terms.certificate+".")
	}
	return fault(TLSFailed, "The TLS handshake failed.",
		"The server's log has its side. Check TLS versions and ciphers, and whether it wants a client certificate.")
}

func (v *visit) wrongName(wrong x509.HostnameError, g announcements) Finding {
	cause := "The certificate has no subject alternative name, so it is not valid for " + wrong.Host + "."
	if names := describeCertificate(wrong.Certificate).Names; len(names) > 0 {
		cause = fmt.Sprintf("The certificate is for %s, not for %s.", some(names), wrong.Host)
	}
	if v.Gossiped {
		return fault(CertWrongName, cause+" "+g.origin(v.Key), "Add that name to it, or set this server's "+v.role.advertiseKey()+" to a name that it has.")
	}
	if isKubernetes(v.Source) {
		return fault(CertWrongName, cause, "Give a name in the certificate in the source, as in ?tls_name=NAME, or reissue it with this one.")
	}
	return fault(CertWrongName, cause, "List the server under a name in the certificate, or reissue it with this one.")
}

// certificateAlert reports whether the peer objects to the client's certificate
// or to the lack of one. crypto/tls tells its alerts apart only by their text.
func certificateAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate")
}

// expiring points out the first certificate of the chain to end, if that is
// soon. One that was issued for only days is a warning in its last third alone,
// since it is presumably renewed by a machine.
func expiring(chain []*x509.Certificate) Findings {
	if len(chain) == 0 {
		return nil
	}
	c := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	left := time.Until(c.NotAfter)
	if left > expiryNotice {
		return nil
	}
	cause := "The certificate expires on " + stamp(c.NotAfter) + "."
	if c != chain[0] {
		cause = "The certificate of its issuer " + text.Excerpt(c.Subject.String()) + " expires on " + stamp(c.NotAfter) + "."
	}
	if left > c.NotAfter.Sub(c.NotBefore)/3 {
		return Findings{finding(Note, CertExpiring, cause, "It is short-lived: make sure that something renews it.")}
	}
	return Findings{finding(Warning, CertExpiring, cause, renew)}
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 at 15:04 MST") }
