package source

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

const notDuration = "must be a duration such as 500ms or 10s"

// params reads a URL's query. The names that it is asked for are the valid
// ones. Its errors quote no value, since any might be a secret.
type params struct {
	values url.Values
	valid  []string
	err    error
}

func newParams(u *url.URL) *params {
	values, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		err = errors.New("special characters in its parameters must be percent-encoded")
	}
	return &params{values: values, err: err}
}

func (p *params) list(name string) []string {
	p.valid = append(p.valid, name)
	if slices.Contains(p.values[name], "") {
		p.fail(name, "has no value")
	}
	return p.values[name]
}

func (p *params) text(name string) string {
	if len(p.list(name)) > 1 {
		p.fail(name, "is given more than once")
	}
	return p.values.Get(name)
}

func (p *params) duration(name string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(p.text(name), "0"))
	if err != nil || d < 0 {
		p.fail(name, notDuration)
	}
	return d
}

// serverScheme reads the scheme of the servers that a source lists.
func (p *params) serverScheme() string {
	scheme := strings.ToLower(p.text("scheme"))
	if scheme != "" && !isServerScheme(scheme) {
		p.fail("scheme", "must be nats, tls, ws or wss")
	}
	return scheme
}

func (p *params) fail(name, why string) {
	p.err = cmp.Or(p.err, fmt.Errorf("the parameter %s %s", name, why))
}

// check reports a parameter that nothing asked for, or else the first bad one.
func (p *params) check() error {
	for _, name := range slices.Sorted(maps.Keys(p.values)) {
		if !slices.Contains(p.valid, name) {
			slices.Sort(p.valid)
			return fmt.Errorf(`unknown parameter "%s": use one of %s`, text.Excerpt(name), strings.Join(p.valid, ", "))
		}
	}
	return p.err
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
