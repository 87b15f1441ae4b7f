package splice

import (
	"bytes"
	"fmt"
	"strconv"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

// frame is one whole frame from a server.
type frame struct {
	all, line []byte
	// For a message:
	isMessage             bool
	subject, sid, payload []byte
}

// eachFrame calls f for the whole frames in pending and data, and returns the rest.
func eachFrame(pending, data []byte, f func(frame)) []byte {
	buf := append(pending, data...) //nolint:gocritic // the caller replaces pending
	for rest := buf; ; {
		end := bytes.IndexByte(rest, '\n') + 1
		fr := frame{line: rest[:end]}
		size := proto.PayloadSize(fr.line)
		if fr.isMessage = size >= 0; fr.isMessage {
			end += size + len("\r\n")
		}
		if end == 0 || end > len(rest) {
			if len(rest) == len(buf) {
				return buf
			}
			return buf[:copy(buf, rest)]
		}
		if fr.all, rest = rest[:end], rest[end:]; fr.isMessage {
			fr.subject, fr.sid = addressee(fr.line)
			fr.payload = fr.all[len(fr.line) : len(fr.line)+size]
		}
		f(fr)
	}
}

// probeIn returns whether f is a probe, and its token if it came by the probe's
// own subscription. A wildcard subscription gets probes too.
func (m *machine) probeIn(f frame) (token int, isProbe bool) {
	if string(f.sid) == probeSID {
		token, _ = strconv.Atoi(string(f.payload))
	}
	return token, len(f.subject) > len(m.probe) && string(f.subject[:len(m.probe)]) == m.probe
}

func (m *machine) deliver(s *sub, frame []byte) {
	m.toApp = append(m.toApp, frame...)
	m.subs.deliver(s)
}

// fromOld takes bytes from the old link.
func (m *machine) fromOld(data []byte, now time.Time) {
	if m.phase == tail {
		return
	}
	n := m.subs.count(data, true) // the client may be in the middle of a frame
	m.toApp = append(m.toApp, data[:n]...)

	m.oldIn = eachFrame(m.oldIn, data[n:], func(f frame) {
		token, isProbe := m.probeIn(f)
		switch {
		case m.phase == tail:
		case token > 0:
			m.fullRound(token, now)
		case isProbe:
		case f.isMessage:
			s := m.subs.find(f.sid)
			switch {
			case s == nil || s.queue != "" || m.match == nil:
			case m.phase == stayed:
				if len(m.handed) > 0 && m.match.isTwin(f.all, now) {
					return
				}
			case !bytes.HasPrefix(f.payload, []byte("NATS/1.0 503")): // "no responders" has no copy
				m.match.fromOld(s, f.all)
			}
			m.deliver(s, f.all)
		case bytes.Contains(f.line, []byte(m.probe)):
			if bytes.Contains(f.line, []byte(m.probe+".new")) {
				m.refusals++
			}
			_, arg := proto.Parse(f.line)
			m.refused("the old server refused the probe", arg, now)
		default:
			m.toApp = append(m.toApp, f.all...)
		}
	})
}

func (m *machine) refused(what string, arg []byte, now time.Time) {
	if m.phase < cutting {
		m.interrupt(fmt.Errorf("%s: %w", what, proto.ParseError(arg)), now)
	}
}

// fromNew takes bytes from the new link.
func (m *machine) fromNew(data []byte, now time.Time) {
	m.newIn = eachFrame(m.newIn, data, func(f frame) {
		switch {
		case m.phase == stayed:
		case f.isMessage:
			m.messageFromNew(f, now)
		default:
			m.lineFromNew(f.line, now)
		}
	})
}

func (m *machine) messageFromNew(f frame, now time.Time) {
	token, isProbe := m.probeIn(f)
	if token > 0 {
		m.halfRound(token, now)
		return
	}
	s := m.subs.find(f.sid)
	if s != nil {
		s.onNew++
	}
	switch {
	case isProbe:
	case s == nil:
		// A subscription that is draining still wants what is not a copy.
		if m.leftQueues[string(f.sid)] || m.phase == tail && !m.match.isTwin(f.all, now) {
			m.deliver(nil, f.all)
		}
	case s.queue != "": // the cluster has dealt it to this link alone
		m.deliver(s, f.all)
	case m.phase == tail:
		if !m.match.isTwin(f.all, now) {
			m.deliver(s, f.all)
		}
	case m.match != nil:
		m.match.fromNew(s, f.all)
	}
}

func (m *machine) lineFromNew(line []byte, now time.Time) {
	switch op, arg := proto.Parse(line); {
	case op == proto.Pong && m.awaitsPong:
		if m.awaitsPong = false; m.phase == retreating {
			m.stay(now)
		}
	case m.phase == tail:
		m.toApp = append(m.toApp, line...)
	case op == proto.Ping:
		m.toNew = append(m.toNew, proto.PongLine...)
	case op == proto.InfoOp:
		m.info = bytes.Clone(line)
	case op == proto.Err:
		m.refused("the new server refused a subscription or the probe", arg, now)
	}
}
