package source

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

// params reads a URL's query. The names that it is asked for are the valid
// ones. Its errors quote no value, since any might be a secret.
type params struct {
	values url.Values
	known  []string
	err    error
}

func paramsOf(u *url.URL) *params {
	values, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		err = errors.New("special characters in its parameters must be percent-encoded")
	}
	return &params{values: values, err: err}
}

func (p *params) list(name string) []string {
	p.known = append(p.known, name)
	if slices.Contains(p.values[name], "") {
		p.refuse(name, "has no value")
	}
	return p.values[name]
}

func (p *params) text(name string) string {
	if len(p.list(name)) > 1 {
		p.refuse(name, "is given more than once")
	}
	return p.values.Get(name)
}

func (p *params) duration(name string) time.Duration {
	value := p.text(name)
	if value == "" {
		return 0
	}
	d, err := time.ParseDuration(value)
	if err != nil || d < 0 {
		p.refuse(name, "must be a duration such as 500ms or 10s")
	}
	return d
}

// serverScheme reads the scheme of the servers that a source lists.
func (p *params) serverScheme() string {
	scheme := strings.ToLower(p.text("scheme"))
	if scheme != "" && !isServerScheme(scheme) {
		p.refuse("scheme", "must be nats, tls, ws or wss")
	}
	return scheme
}

func (p *params) refuse(name, why string) {
	if p.err == nil {
		p.err = fmt.Errorf("the parameter %s %s", name, why)
	}
}

// done reports a parameter that nothing asked for, or else the first bad one.
func (p *params) done() error {
	for _, name := range slices.Sorted(maps.Keys(p.values)) {
		if !slices.Contains(p.known, name) {
			slices.Sort(p.known)
			return fmt.Errorf(`unknown parameter "%s": use one of %s`, text.Excerpt(name), strings.Join(p.known, ", "))
		}
	}
	return p.err
}

// environment looks a variable up.
type environment func(name string) string

func (env environment) flag(name string, unset bool) (bool, error) {
	value := strings.TrimSpace(env(name))
	if value == "" {
		return unset, nil
	}
	on, err := strconv.ParseBool(strings.ToLower(value))
	if err != nil {
		return false, fmt.Errorf("%s must be true or false", name)
	}
	return on, nil
}

// hostPort checks a host with or without a port, and returns it with one.
func hostPort(s, defaultPort string) (string, error) {
	s = strings.TrimSpace(s)
	a, err := address.Parse(s)
	if err != nil {
		return "", errors.Unwrap(err) // the cause, without the words "server URL"
	}
	if strings.ContainsAny(s, "/@") {
		return "", errors.New("must be a host and a port, and no more")
	}
	if _, port, _ := net.SplitHostPort(s); port == "" {
		a.Port = defaultPort
	}
	return a.HostPort(), nil
}
