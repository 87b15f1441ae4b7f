// Package dnsbed runs a DNS server on loopback, over UDP and TCP, for tests.
package dnsbed

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

// Fault is a way for the server to misbehave.
type Fault int

// The faults. Without one, a UDP answer that is too large for the client is
// cut and flagged, as the protocol asks.
const (
	None        Fault = iota
	ServFail          // every query gets SERVFAIL
	ServFailA         // queries for A records get SERVFAIL
	Silent            // no query is answered
	SilentTCP         // no query over TCP is answered
	DropTCP           // TCP connections are closed without an answer
	Truncate          // UDP answers keep one record, and are flagged as cut
	CutSilently       // UDP answers keep one record and are not flagged, like Consul's
)

// Server answers for the names that it is given, and NXDOMAIN for all others.
type Server struct {
	tb   testing.TB
	addr string
	stop func()

	mu           sync.Mutex
	srv          map[string][]net.SRV
	hosts        map[string][]netip.Addr
	fault        Fault
	failedDomain string
}

// Start runs a server until the test ends.
func Start(tb testing.TB) *Server {
	tb.Helper()
	udp, tcp := listen(tb)
	s := &Server{tb: tb, addr: tcp.Addr().String(), srv: map[string][]net.SRV{}, hosts: map[string][]netip.Addr{}}

	var running sync.WaitGroup
	servers := []*dns.Server{{PacketConn: udp}, {Listener: tcp}}
	s.stop = sync.OnceFunc(func() {
		for _, server := range servers {
			_ = server.Shutdown() // fails only for one that never started
		}
		running.Wait()
	})
	tb.Cleanup(s.stop)

	for _, server := range servers {
		started := make(chan error, 2)
		server.Handler = dns.HandlerFunc(s.serve)
		server.NotifyStartedFunc = func() { started <- nil }
		running.Go(func() { started <- server.ActivateAndServe() })
		require.NoError(tb, <-started)
	}
	return s
}

// listen binds one port number for both protocols.
func listen(tb testing.TB) (net.PacketConn, net.Listener) {
	tb.Helper()
	for tries := 1; ; tries++ {
		tcp, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(tb, err)
		udp, err := net.ListenPacket("udp", tcp.Addr().String())
		if err == nil {
			return udp, tcp
		}
		tcp.Close()
		require.Less(tb, tries, 100, "no port is free for both UDP and TCP: %v", err)
	}
}

// Addr returns the server's host:port.
func (s *Server) Addr() string { return s.addr }

// Resolver returns a resolver that asks this server and no other.
func (s *Server) Resolver() *net.Resolver {
	return &net.Resolver{
		PreferGo: true,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, s.addr)
		},
	}
}

// SetSRV replaces the SRV records of name. With none, the name still exists.
func (s *Server) SetSRV(name string, records []net.SRV) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.srv[dns.CanonicalName(name)] = slices.Clone(records)
}

// SetHost replaces the A and AAAA records of name. With none, the name still
// exists.
func (s *Server) SetHost(name string, ips ...string) {
	s.tb.Helper()
	addrs := make([]netip.Addr, len(ips))
	for i, ip := range ips {
		var err error
		addrs[i], err = netip.ParseAddr(ip)
		require.NoError(s.tb, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts[dns.CanonicalName(name)] = addrs
}

// SetFault makes the server misbehave until it is called with [None].
func (s *Server) SetFault(f Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = f
}

// FailDomain makes every query for a name under domain get SERVFAIL.
func (s *Server) FailDomain(domain string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failedDomain = dns.CanonicalName(domain)
}

// Stop closes the server's ports. It may be called more than once.
func (s *Server) Stop() { s.stop() }

func (s *Server) serve(w dns.ResponseWriter, query *dns.Msg) {
	reply, fault := s.answer(query)
	udp := w.LocalAddr().Network() == "udp"
	switch {
	case fault == Silent, fault == SilentTCP && !udp:
		return
	case fault == DropTCP && !udp:
		w.Close()
		return
	case fault == ServFail, fault == ServFailA && query.Question[0].Qtype == dns.TypeA:
		reply.Rcode, reply.Answer = dns.RcodeServerFailure, nil
	case udp && (fault == Truncate || fault == CutSilently) && len(reply.Answer) > 1:
		reply.Answer, reply.Truncated = reply.Answer[:1], fault == Truncate
	case udp:
		size := dns.MinMsgSize
		if opt := query.IsEdns0(); opt != nil {
			size = int(opt.UDPSize())
		}
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply) // the client may have given up
}

func (s *Server) answer(query *dns.Msg) (*dns.Msg, Fault) {
	q := query.Question[0] // the library turns away any other number of questions
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET}
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative = true

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failedDomain != "" && dns.IsSubDomain(s.failedDomain, q.Name) {
		return reply, ServFail
	}
	records, isService := s.srv[dns.CanonicalName(q.Name)]
	addrs, isHost := s.hosts[dns.CanonicalName(q.Name)]
	if !isService && !isHost {
		reply.Rcode = dns.RcodeNameError
	}
	if q.Qtype == dns.TypeSRV {
		for _, r := range records {
			reply.Answer = append(reply.Answer,
				&dns.SRV{Hdr: header, Target: dns.Fqdn(r.Target), Port: r.Port, Priority: r.Priority, Weight: r.Weight})
		}
	}
	for _, addr := range addrs {
		switch {
		case q.Qtype == dns.TypeA && addr.Is4():
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		case q.Qtype == dns.TypeAAAA && addr.Is6():
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	return reply, s.fault
}
