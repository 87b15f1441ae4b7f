package failover

// Transport is what a client and a server have negotiated.
type Transport struct {
	TLS       bool `json:"tls"`
	WebSocket bool `json:"websocket"`
	// Compression says that the server agreed to permessage-deflate.
	Compression bool `json:"compression"`
	// S2 says that a hub agreed to S2 on a leaf node's TCP or TLS link. Whether
	// that compresses depends on the mode and the round trip, so String leaves it out.
	S2 bool `json:"s2,omitempty"`
	// NoMasking says that the server agreed to unmasked WebSocket frames.
	NoMasking bool `json:"no_masking"`
	// Proxy says that the connection runs through an HTTP CONNECT tunnel.
	Proxy bool `json:"proxy"`
}

// String returns tcp, tls, ws or wss, and then what else applies, as in
// "wss+compression+no-masking+proxy".
func (t Transport) String() string {
	s := "tcp"
	switch {
	case t.WebSocket && t.TLS:
		s = "wss"
	case t.WebSocket:
		s = "ws"
	case t.TLS:
		s = "tls"
	}
	if t.Compression {
		s += "+compression"
	}
	if t.NoMasking {
		s += "+no-masking"
	}
	if t.Proxy {
		s += "+proxy"
	}
	return s
}
