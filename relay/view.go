package relay

import (
	"encoding/json"
	"net"
	"strconv"

	"github.com/natscout/natscout/internal/proto"
)

// view is the upstream server as the local side is allowed to see it: at the
// relay's address, with no peers, no TLS and no compression. A client or leaf
// that learned of any of those would go around the relay, or garble the link.
type view struct {
	cfg     *Config
	addr    net.Addr
	pending []byte // an INFO that waits for the first PONG
}

// greeting returns the first INFO. It may have come in the clear, so it is not
// believed about lame duck mode.
func (v *view) greeting(info proto.Info) []byte {
	o := v.info(info.JSON)
	o.drop("ldm", "connect_info")
	return o.line("INFO")
}

// welcome returns what the local side expects in answer to its CONNECT. A client
// also needs the INFO of the server that has won, but only after its PONG.
func (v *view) welcome(info proto.Info, h hello) []byte {
	line := v.info(info.JSON).line("INFO")
	if v.cfg.Leaf {
		return line
	}
	if h.takesInfo {
		v.pending = line
	}
	if h.verbose {
		return []byte("+OK\r\n")
	}
	return nil
}

// rewrite implements dial.Hooks.Rewrite.
func (v *view) rewrite(op proto.Op, arg []byte) (instead []byte) {
	switch {
	case op == proto.InfoOp && v.pending != nil:
		v.pending, instead = v.info(arg).line("INFO"), []byte{}
	case op == proto.InfoOp:
		instead = v.info(arg).line("INFO")
	case op == proto.Pong && v.pending != nil:
		v.pending, instead = nil, append([]byte(proto.PongLine), v.pending...)
	}
	return instead
}

func (v *view) info(arg []byte) object {
	var o object
	if json.Unmarshal(arg, &o) != nil || o == nil {
		o = object{}
	}
	o.drop("host", "port", "ip", "connect_urls", "ws_connect_urls", "leafnode_urls", "gateway_urls", "gateway_url",
		"tls_required", "tls_verify", "tls_available", "compression")
	host, port, _ := net.SplitHostPort(v.addr.String())
	o["host"], o["port"] = json.RawMessage(strconv.Quote(host)), json.RawMessage(port)
	if v.cfg.Leaf {
		o["leafnode_urls"] = json.RawMessage("[]") // without it, an older leaf reports a wrong port
	}
	if v.cfg.Token != "" {
		o["auth_required"] = json.RawMessage("true") // some clients send a token only when asked
	}
	return o
}
