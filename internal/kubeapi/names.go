package kubeapi

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/natscout/natscout/internal/text"
)

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// CheckName says why name cannot be that of a namespace, a Service or a port,
// or returns nil. A name that passes is safe in a path and in a label selector.
func CheckName(kind, name string) error {
	if !dnsLabel.MatchString(name) {
		return fmt.Errorf(`"%s" cannot be the name of a %s: use up to 63 lower-case letters, digits and inner hyphens`, text.Excerpt(name), kind)
	}
	return nil
}

// CheckPort says why port is neither empty, a port's name nor a port's number,
// or returns nil.
func CheckPort(port string) error {
	if port == "" {
		return nil
	}
	if strings.Trim(port, "0123456789") != "" {
		return CheckName("port", port)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return fmt.Errorf("the port %s is not between 1 and 65535", text.Excerpt(port))
	}
	return nil
}
