package doctor

import (
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"

	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/text"
)

// recordingHello is a CONNECT that records in its attempt which login it carries.
type recordingHello struct {
	dial.Hello
	attempt *attempt
}

// Connect implements [dial.Hello].
func (h recordingHello) Connect(info proto.Info, tlsRequired bool, creds proto.Credentials) ([]byte, error) {
	h.attempt.login = describeLogin(creds)
	return h.Hello.Connect(info, tlsRequired, creds)
}

// describeLogin returns the public part of creds, or nil if they are empty.
func describeLogin(creds proto.Credentials) *Login {
	switch {
	case creds.JWT != "":
		return describeJWT(creds.JWT)
	case creds.NKey != "":
		return &Login{Method: ByNKey, NKey: text.Excerpt(creds.NKey)}
	case creds.User != "" && creds.User != creds.Token: // A hub gets a lone token as the user too.
		return &Login{Method: ByPassword, User: text.Excerpt(creds.User)}
	case creds.Token != "":
		return &Login{Method: ByToken}
	}
	return nil
}

func describeJWT(token string) *Login {
	l := &Login{Method: ByJWT}
	claims, err := jwt.DecodeUserClaims(token)
	if err != nil {
		return l
	}
	l.User, l.NKey = text.Excerpt(claims.Name), text.Excerpt(claims.Subject)
	// JSON has no form for a later year than 9999.
	if expires := time.Unix(claims.Expires, 0).UTC(); claims.Expires > 0 && claims.Expires <= lastJSONTime.Unix() {
		l.Expires = &expires
	}
	return l
}

var lastJSONTime = time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)

// String names the login in a few words.
func (l *Login) String() string {
	switch {
	case l.Method == ByToken:
		return "a token"
	case l.Method == ByNKey:
		return "nkey " + l.NKey
	case l.Method == ByPassword:
		return `user "` + l.User + `"`
	case l.NKey == "":
		return "a malformed JWT"
	}
	s := "the JWT of user " + l.NKey
	if l.User != "" {
		s = fmt.Sprintf(`the JWT of user "%s" (%s)`, l.User, l.NKey)
	}
	switch {
	case l.expired():
		s += ", which expired on " + formatTime(*l.Expires)
	case l.Expires != nil:
		s += ", which expires on " + formatTime(*l.Expires)
	}
	return s
}

func (l *Login) expired() bool { return l.Expires != nil && l.Expires.Before(time.Now()) }

// diagnoseLogin explains a failure of the login stage.
func (a *attempt) diagnoseLogin() Finding {
	sent := ""
	if a.login != nil {
		sent = " It was sent " + a.login.String() + "."
	}
	switch {
	case errors.Is(a.err, nats.ErrAuthExpired), errors.Is(a.err, nats.ErrAuthRevoked), errors.Is(a.err, nats.ErrAccountAuthExpired):
		return errorFinding(LoginExpired, "The server says that the user or its account has expired or been revoked."+sent, "Get new credentials.")
	case a.loginRequired():
		return errorFinding(LoginRequired, "The server requires a login, and none was given.", "Give "+a.names.login+".")
	case errors.Is(a.err, nats.ErrAuthorization) && a.login.expired():
		return errorFinding(LoginRefused, "The server refused the login."+sent, "Get new credentials, or check this machine's clock.")
	case errors.Is(a.err, nats.ErrAuthorization):
		return errorFinding(LoginRefused, "The server refused the login."+sent, "Check that the credentials are current and meant for this server. Its log has the reason.")
	}
	return errorFinding(LoginFailed, "The login could not be completed.", "Check the credentials if the error names them, and otherwise the server's log.")
}

func (a *attempt) loginRequired() bool {
	return a.err != nil && a.login == nil && errors.Is(a.err, nats.ErrAuthorization)
}
