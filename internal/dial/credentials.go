package dial

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/text"
	"github.com/natscout/natscout/internal/userfile"
)

// jwtStart is how every JWT begins.
const jwtStart = "eyJ"

// CheckSettings reports settings that can never work.
func CheckSettings(s discovery.Settings) error {
	if s.TLS != nil && s.GetTLS != nil {
		return errors.New("TLS and GetTLS are both set")
	}
	if s.Login != nil {
		if err := checkLogin(*s.Login); err != nil {
			return fmt.Errorf("Login: %w", err)
		}
	}
	if s.WebSocket != nil {
		if err := checkWebSocket(*s.WebSocket); err != nil {
			return fmt.Errorf("WebSocket: %w", err)
		}
	}
	if _, err := parseProxy(s.Proxy); err != nil {
		return fmt.Errorf("Proxy: %w", err) //nolint:staticcheck // a field's name
	}
	return nil
}

func checkLogin(l discovery.Login) error {
	keyed := l.Seed != "" || l.JWT != "" || l.NKey != "" || l.Sign != nil
	switch {
	case l.Get != nil && (keyed || l.CredsFile+l.User+l.Password+l.Token != ""):
		return errors.New("Get is set beside other fields") //nolint:staticcheck // a field's name
	case l.CredsFile != "" && keyed:
		return errors.New("CredsFile is set beside Seed, JWT, NKey or Sign")
	case l.Seed != "" && (l.NKey != "" || l.Sign != nil):
		return errors.New("Seed is set beside NKey or Sign") //nolint:staticcheck // a field's name
	case l.NKey != "" && l.JWT != "":
		return fmt.Errorf("NKey and JWT are both set: %w", nats.ErrNkeyAndUser)
	case l.NKey != "" && l.Sign == nil:
		return fmt.Errorf("NKey needs Sign: %w", nats.ErrNkeyButNoSigCB)
	case l.Sign != nil && l.NKey == "" && l.JWT == "":
		return errors.New("Sign needs NKey or JWT") //nolint:staticcheck // a field's name
	case l.Seed != "":
		if _, err := nkeys.FromSeed([]byte(l.Seed)); err != nil {
			return errors.New("Seed is not an nkey seed") //nolint:staticcheck // a field's name
		}
	}
	return nil
}

// credentials gathers what the CONNECT of one attempt carries.
func credentials(ctx context.Context, t Target, nonce string) (proto.Credentials, error) {
	login, err := currentLogin(ctx, t)
	if err != nil {
		return proto.Credentials{}, err
	}
	if login.Seed != "" {
		key, err := nkeys.FromSeed([]byte(login.Seed))
		if err != nil {
			return proto.Credentials{}, fmt.Errorf("nkey seed: %w", err)
		}
		defer key.Wipe()
		login.Sign = key.Sign
		if login.JWT == "" {
			if login.NKey, err = key.PublicKey(); err != nil {
				return proto.Credentials{}, fmt.Errorf("nkey seed: %w", err)
			}
		}
	}

	creds := proto.Credentials{JWT: login.JWT, NKey: login.NKey, User: login.User, Password: login.Password, Token: login.Token}
	switch {
	case login.Sign == nil:
		return creds, nil
	case login.NKey != "" && nonce == "":
		return proto.Credentials{}, nats.ErrNkeysNotSupported
	case strings.HasPrefix(nonce, "{"):
		// A signature over a JSON document could serve the peer as a claim.
		return proto.Credentials{}, errors.New("the server's nonce is not one that is safe to sign")
	}
	signature, err := login.Sign([]byte(nonce))
	if err != nil {
		return proto.Credentials{}, fmt.Errorf("signing the nonce: %w", err)
	}
	creds.Signature = base64.RawURLEncoding.EncodeToString(signature)
	return creds, nil
}

// currentLogin returns the target's Login with its callback and file resolved.
func currentLogin(ctx context.Context, t Target) (discovery.Login, error) {
	login := t.Settings.Login
	if login != nil && login.Get != nil {
		var err error
		if login, err = login.Get(ctx, t.Server.Clone()); err != nil {
			return discovery.Login{}, fmt.Errorf("getting the login: %w", err)
		}
		if login != nil && login.Get != nil {
			return discovery.Login{}, errors.New("the login callback returned another callback")
		}
	}
	if login == nil {
		return discovery.Login{}, nil
	}
	if err := checkLogin(*login); err != nil {
		return discovery.Login{}, err
	}
	resolved := *login
	if path := resolved.CredsFile; path != "" {
		var err error
		if resolved.JWT, resolved.Seed, err = readCreds(path); err != nil {
			if looksSecret(path) {
				return discovery.Login{}, errors.New("CredsFile holds a file's content, not its path")
			}
			return discovery.Login{}, fmt.Errorf("creds file %q: %w", path, err)
		}
	}
	return resolved, nil
}

// looksSecret reports whether a supposed path is a .creds file's content, a JWT
// or a seed, which an error must not quote.
func looksSecret(path string) bool {
	path = strings.TrimSpace(path)
	_, _, err := nkeys.DecodeSeed([]byte(path))
	return err == nil || strings.HasPrefix(path, jwtStart) || strings.Contains(path, "-----BEGIN") || strings.Contains(path, "\n")
}

// readCreds reads a .creds file. It returns no JWT for a file with only a seed.
func readCreds(path string) (jwt, seed string, err error) {
	data, err := userfile.Read(path, userfile.Credential)
	if err != nil {
		return "", "", err
	}
	defer clear(data)
	return ParseCreds(data)
}

// ParseCreds reads the content of a .creds file, or of a seed file, which has no JWT.
func ParseCreds(data []byte) (jwt, seed string, err error) {
	decoded := text.Decode(data)
	defer clear(decoded)

	// nkeys takes no indented or blank line, and needs the last one to be ended.
	tidy := make([]byte, 0, len(decoded)+1)
	defer clear(tidy[:cap(tidy)])
	for line := range bytes.FieldsFuncSeq(decoded, func(r rune) bool { return r == '\r' || r == '\n' }) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			tidy = append(append(tidy, line...), '\n')
		}
	}
	key, err := nkeys.ParseDecoratedUserNKey(tidy)
	if err != nil {
		return "", "", errors.New("holds no user nkey seed, or a damaged one")
	}
	defer key.Wipe()
	encoded, err := key.Seed()
	if err != nil || !bytes.Contains(tidy, []byte(jwtStart)) {
		return "", string(encoded), err
	}
	// In place of a JWT that it cannot find, nkeys returns the seed or the whole file.
	jwt, err = nkeys.ParseDecoratedJWT(tidy)
	if err != nil || !strings.HasPrefix(jwt, jwtStart) || strings.Contains(jwt, "\n") {
		return "", "", errors.New("its JWT must come before the seed, on one line between the BEGIN and END lines")
	}
	return jwt, string(encoded), nil
}
