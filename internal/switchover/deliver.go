package switchover

import (
	"bytes"
	"errors"
	"slices"

	"github.com/natscout/natscout/internal/proto"
	"github.com/natscout/natscout/internal/switchover/readers"
)

var errMalformed = errors.New("the server announced a message without a valid size")

// fromServer acts on a frame, and reports whether the client gets it as it is.
func (c *Conn) fromServer(l *link, f *proto.Frame) bool {
	l.lastError = ""
	if f.Partial && f.Size > c.maxIncoming() {
		f.Op = proto.Malformed
	}
	passes := l == c.current
	switch f.Op {
	case proto.Msg, proto.LeafMsg:
		l.replaced, l.busy = false, true
		passes = c.opts.Leaf || c.onMessage(l, f)
		l.passing = passes || l.replaced
		return passes
	case proto.Payload:
		return l.passing
	case proto.Malformed:
		l.end(errMalformed)
		return false
	case proto.Pong:
		l.onPong()
		return false
	case proto.Ping:
		passes = passes && !c.idle
		if !passes {
			l.send(pongLine)
		}
	case proto.InfoOp:
		c.onInfo(l, f.Args)
	case proto.OK:
		passes = passes && l.asks.sending == nil
	case proto.Err:
		passes = c.onError(l, f.Args)
	default:
	}
	if !passes || c.opts.ToClient == nil {
		return passes
	}
	instead := c.opts.ToClient(f)
	if instead != nil {
		c.enqueue(instead)
	}
	return instead == nil
}

// tell gives the client a line that no server has just sent.
func (c *Conn) tell(line []byte) {
	if c.opts.ToClient != nil {
		f := proto.Frame{Bytes: line}
		f.Op, f.Args = proto.Parse(line)
		if instead := c.opts.ToClient(&f); instead != nil {
			line = instead
		}
	}
	c.enqueue(line)
}

func (c *Conn) tellInfo() {
	info, _ := c.current.Info()
	c.tell(info.Line())
}

// answerPings gives the client a PONG for each PING that every link has answered.
func (c *Conn) answerPings() {
	answered := c.pinged
	for _, l := range c.links {
		if i := slices.IndexFunc(l.pings, func(p ping) bool { return p.client != 0 }); i >= 0 {
			answered = min(answered, l.pings[i].client-1)
		}
	}
	for ; c.ponged < answered; c.ponged++ {
		c.tell(pongLine)
	}
}

func (c *Conn) onInfo(l *link, arg []byte) {
	before, _ := l.Info()
	if err := l.UpdateInfo(arg); err != nil {
		return // nats.go ignores it too.
	}
	l.adoptLimit()
	if l != c.current {
		return
	}
	c.newInfo = true
	info, _ := l.Info()
	peerLeft := slices.ContainsFunc(before.ConnectURLs, func(url string) bool { return !slices.Contains(info.ConnectURLs, url) })
	if peerLeft || info.LameDuckMode != before.LameDuckMode {
		c.clusterChanged()
	}
}

// onError acts on an -ERR, and reports whether the client gets it.
func (c *Conn) onError(l *link, arg []byte) bool {
	said := l.ParseError(arg)
	if !said.Survivable() {
		l.lastError = said
		if l != c.current || c.opts.Fatal != nil && c.opts.Fatal(said) {
			l.end(said)
		}
		return l.err == nil
	}

	switch o := c.overlap; {
	case said.IsInvalidSubject() && l.asks.sending == nil && l == c.current:
		l.lastError = said // nats.go closes because of it.
	case l.asks.sending != nil:
		l.asks.onRefusal(said)
		return false
	case c.probes.isNamedIn(arg) || o != nil && l == o.new && o.subscribingToProbes:
		c.onProbeRefusal(said)
		return false
	case o != nil && o.isPending(l) && !bytes.Contains(arg, []byte("for Publish")):
		o.onRefusal(said, arg)
		return false
	case l == c.current:
		c.subs.markRefused(arg)
	}
	if o := c.overlap; o != nil && !o.swapped {
		o.refusals[string(arg)] = false
	}
	return true
}

// onMessage acts on a message, and reports whether the client gets it.
func (c *Conn) onMessage(l *link, f *proto.Frame) bool {
	o := c.overlap
	if c.probes.isOwn(f.Subject) || c.probes.isOwn(f.Reply) || l.asks.open != nil && string(f.SID) == l.asks.sid {
		if o != nil && l == o.new && string(f.SID) == o.probeSID {
			o.onProbe(f)
		}
		l.asks.onReply(f)
		return false // A wildcard subscription gets natscout's own messages too.
	}
	s := c.subs.find(f.SID)
	if l != c.current {
		s = l.subs[string(f.SID)]
	}
	switch {
	case l != c.current && s == nil:
		return false
	case o != nil && o.isCopy(l, s, f):
		return false
	case o == nil && !f.Partial && l == c.current && s != nil && s.max == 0 && !c.readers.Follows(s.subject):
		s.delivered += l.frames.Extend(proto.Whole, proto.Whole) - 1
	}
	return c.deliver(l, s, f)
}

// deliver counts a message that is no copy, and reports whether the client gets
// it as it is. s is nil if the client has ended the subscription, and may be draining it.
func (c *Conn) deliver(l *link, s *subscription, f *proto.Frame) bool {
	if s != nil && s.spent {
		return false
	}
	c.noteReply(f)
	var do readers.Actions
	if c.readers.AwaitsReply() && !f.Partial {
		do = c.stepReaders(readers.Replied{Frame: f, Counted: s != nil && s.max > 0})
	}
	if !do.Hide && s != nil && c.readers.Follows(s.subject) {
		do = c.stepReaders(readers.Received{Inbox: s.subject, Frame: f})
	}
	if do.Hide {
		return false
	}
	if len(f.Reply) > 0 {
		c.noteReplySubject(l, f.Reply)
	}
	if s != nil {
		c.countDelivery(l, s)
	}
	if do.Replace != nil {
		c.enqueue(do.Replace)
		l.replaced = true
	}
	return do.Replace == nil
}
