package natscontext

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"os"
	"regexp"
	"strings"

	"github.com/nats-io/nkeys"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/dial"
	"github.com/natscout/natscout/internal/text"
	"github.com/natscout/natscout/internal/userfile"
)

// Login returns the context's login, or nil. A password that is given replaces its own.
// Of several ways to log in it picks as the nats command does.
func (c Context) Login(password string) (*discovery.Login, error) {
	var (
		login discovery.Login
		err   error
	)
	switch v := c.values; {
	case v["user"] != "":
		login.User, login.Password = v["user"], password
		if password == "" {
			login.Password, err = c.secret("password")
		}
	case v["creds"] != "":
		login, err = c.keyLogin("creds")
	case v["nsc"] != "":
		err = c.errorf("nsc", `is not supported: set "creds"`)
	case v["nkey"] != "":
		login, err = c.keyLogin("nkey")
	case v["user_jwt"] != "":
		login, err = c.jwtLogin()
	case v["token"] != "":
	case v["password"] != "":
		err = c.errorf("password", `needs "user"`)
	case v["user_seed"] != "":
		err = c.errorf("user_seed", `needs "user_jwt"`)
	default:
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	login.Token, err = c.secret("token")
	return &login, err
}

func (c Context) jwtLogin() (discovery.Login, error) {
	jwt, jwtErr := c.secret("user_jwt")
	seed, seedErr := c.secret("user_seed")
	if _, _, err := nkeys.DecodeSeed([]byte(seed)); seed != "" && err != nil {
		seedErr = c.errorf("user_seed", "is not an nkey seed")
	}
	return discovery.Login{JWT: jwt, Seed: seed}, cmp.Or(jwtErr, seedErr)
}

// keyLogin reads a field that leads to a .creds file or a seed file, or to the content of one.
func (c Context) keyLogin(field string) (discovery.Login, error) {
	if kind, _ := reference(c.values[field]); kind == "" || kind == inFile {
		path, err := c.Path(field)
		return discovery.Login{CredsFile: path}, err
	}
	content, err := c.secret(field)
	if err != nil {
		return discovery.Login{}, err
	}
	jwt, seed, err := dial.ParseCreds([]byte(content))
	if err != nil {
		return discovery.Login{}, c.errorf(field, "cannot be read: %w", err)
	}
	return discovery.Login{JWT: jwt, Seed: seed}, nil
}

// These begin a value that says where the real one is.
const (
	inFile     = "file://"
	inVariable = "env://"
	inline     = "data:"
)

var referenceStart = regexp.MustCompile(`(?i)^((file|env|op|nsc)://|data:)`)

// reference splits a value that says where the real one is. For any other, kind is "".
func reference(value string) (kind, rest string) {
	kind = referenceStart.FindString(value)
	return strings.ToLower(kind), value[len(kind):]
}

// secret returns the value of a field, or what that refers to.
func (c Context) secret(field string) (string, error) {
	var data []byte
	switch kind, rest := reference(c.values[field]); kind {
	case "":
		return rest, nil
	case inVariable:
		data = []byte(c.getenv(rest))
		if len(data) == 0 {
			return "", c.errorf(field, "names a variable that is not set")
		}
	case inline:
		_, encoded, found := strings.Cut(rest, "base64,")
		var err error
		data, err = base64.StdEncoding.DecodeString(encoded)
		if !found || err != nil {
			return "", c.errorf(field, "begins with data: and is not in base64")
		}
	case inFile:
		path, err := c.Path(field)
		if err != nil {
			return "", err
		}
		data, err = userfile.Read(path, userfile.Credential)
		if err != nil {
			return "", c.errorf(field, "cannot be read: %w", err)
		}
	default:
		return "", c.errorf(field, "uses %s, which is not supported: use a file, or env://NAME", kind)
	}
	return string(bytes.TrimRight(text.Decode(data), "\r\n")), nil
}

// Path returns the existing file that a field such as "ca" names, or "" if the field is not
// set. It expands variables and a leading ~.
func (c Context) Path(field string) (string, error) {
	kind, path := reference(c.values[field])
	switch {
	case kind == "" && path == "":
		return "", nil
	case kind != "" && kind != inFile:
		return "", c.errorf(field, "must name a file, and cannot use %s", kind)
	}
	path = os.Expand(path, c.getenv)
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		path = cmp.Or(home(c.getenv), "~") + rest
	}
	if _, err := os.Stat(path); err != nil {
		return "", c.errorf(field, "must name a file: %w", errors.Unwrap(err))
	}
	return path, nil
}
