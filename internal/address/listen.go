package address

import (
	"net"
	"net/netip"
	"strings"
)

// Listen completes a host:port to listen on, and reports whether it is on
// loopback. An empty host means 127.0.0.1, and not every interface.
func Listen(hostPort string) (complete string, loopback bool, err error) {
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return "", false, err
	}
	if host == "" || strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	return net.JoinHostPort(host, port), err == nil && ip.IsLoopback(), nil
}
