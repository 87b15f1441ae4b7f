package source

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// environment is what a source depends on beside its URL. Each Open has its own
// copy, which records what was read, so that identical sources can be recognised.
// Its errors quote no value, since any might be a secret.
type environment struct {
	getenv     func(name string) string
	accountDir string // of a Kubernetes pod

	read  []string       // each variable that was read, as NAME=value
	roots *x509.CertPool // the certificate authorities that were loaded
	err   error          // for the first bad variable
}

func (env *environment) text(name string) string {
	value := env.getenv(name)
	env.read = append(env.read, name+"="+value)
	return value
}

func (env *environment) flag(name string, unset bool) bool {
	value := cmp.Or(strings.TrimSpace(env.text(name)), strconv.FormatBool(unset))
	on, err := strconv.ParseBool(strings.ToLower(value))
	if err != nil {
		env.fail(name, "must be true or false")
	}
	return on
}

func (env *environment) duration(name string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(strings.TrimSpace(env.text(name)), "0"))
	if err != nil || d < 0 {
		env.fail(name, notDuration)
	}
	return d
}

func (env *environment) size(name string) int {
	n, err := strconv.Atoi(cmp.Or(strings.TrimSpace(env.text(name)), "0"))
	if err != nil || n < 0 {
		env.fail(name, "must be a number of bytes")
	}
	return n
}

// refuse fails the Open if a variable that cannot be honoured is set.
func (env *environment) refuse(name, advice string) {
	if env.text(name) != "" {
		env.fail(name, "is not supported: "+advice)
	}
}

func (env *environment) fail(name, why string) {
	env.err = cmp.Or(env.err, fmt.Errorf("%s %s", name, why))
}
