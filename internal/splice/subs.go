package splice

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

// sub is one subscription, as the client made it.
type sub struct {
	sid     string
	subject string
	queue   string

	max       int // after so many deliveries it ends; 0 is never
	delivered int
	skew      int // the current server's count of deliveries, less ours
	gone      bool

	onNew    int       // deliveries by the new server, during a move
	since    int       // the epoch of the move in which it was made there
	spreadAt time.Time // from when other nodes are taken to know of that
}

func (s *sub) appendSub(out []byte, sid string) []byte {
	return fmt.Appendf(out, "SUB %s %s %s\r\n", s.subject, s.queue, sid)
}

// appendLimit tells the current server when the subscription ends, in terms of
// that server's own count.
func (s *sub) appendLimit(out []byte) []byte {
	if s.max == 0 {
		return out
	}
	return fmt.Appendf(out, "UNSUB %s %d\r\n", s.sid, max(0, s.max+s.skew))
}

func appendUnsub(out []byte, sid string) []byte { return fmt.Appendf(out, "UNSUB %s\r\n", sid) }

// table follows a client's subscriptions through both directions of its stream.
type table struct {
	subs map[string]*sub
	// changed, if set, is told of each subscription that begins or ends.
	changed func(*sub)

	last    *sub   // of the last delivery
	payload int    // bytes left of the inbound message
	line    []byte // the start of an inbound line
}

func (t *table) find(sid []byte) *sub {
	if t.last == nil || t.last.sid != string(sid) || t.last.gone {
		t.last = t.subs[string(sid)]
	}
	return t.last
}

func (t *table) remove(s *sub) {
	delete(t.subs, s.sid)
	if s.gone = true; t.changed != nil {
		t.changed(s)
	}
}

func (t *table) deliver(s *sub) {
	if s != nil && !s.gone {
		if s.delivered++; s.delivered == s.max {
			t.remove(s)
		}
	}
}

// count notes the deliveries in what the client reads, and returns how much it
// has taken: all, or with stop, up to the first gap between frames.
func (t *table) count(data []byte, stop bool) int {
	var (
		head []byte // of the last message's line, through its sid
		to   *sub
	)
	for n := 0; ; {
		skip := min(t.payload, len(data)-n)
		n, t.payload = n+skip, t.payload-skip
		if n == len(data) || stop && len(t.line) == 0 {
			return n
		}
		end := bytes.IndexByte(data[n:], '\n') + 1
		if end == 0 {
			t.line = append(t.line, data[n:]...)
			return len(data)
		}
		line := data[n : n+end]
		if n += end; len(t.line) > 0 {
			line, t.line = append(t.line, line...), nil
		}
		if size := proto.PayloadSize(line); size >= 0 {
			t.payload = size + len("\r\n")
			if head == nil || !bytes.HasPrefix(line, head) { // a busy stream repeats it
				subject, sid := addressee(line)
				if head, to = nil, t.find(sid); len(sid) > 0 {
					head = line[:bytes.IndexByte(line, ' ')+len(subject)+len(sid)+3]
				}
			}
			t.deliver(to)
		}
	}
}

// addressee returns the subject and the sid in a server's MSG or HMSG line.
func addressee(line []byte) (subject, sid []byte) {
	line = line[bytes.IndexByte(line, ' ')+1:]
	end := max(0, bytes.IndexByte(line, ' '))
	subject, line = line[:end], line[min(end+1, len(line)):]
	return subject, line[:max(0, bytes.IndexByte(line, ' '))]
}

// onlyMessages reports whether frames has no line that sent would act on.
func onlyMessages(frames []byte) bool {
	var s proto.Scanner
	_, line := s.Next(frames, math.MaxInt)
	return line == nil
}

// sent notes the SUB and UNSUB lines among whole frames that the client writes,
// and appends the frames to out as the current server must get them.
func (t *table) sent(out, frames []byte) []byte {
	for s := (proto.Scanner{}); ; {
		n, line := s.Next(frames, math.MaxInt)
		if line == nil {
			return append(out, frames...)
		}
		out, frames = t.sentLine(append(out, frames[:n]...), line), frames[n+len(line):]
	}
}

func (t *table) sentLine(out, line []byte) []byte {
	op, arg := proto.Parse(line)
	switch args := bytes.Fields(arg); {
	case op == proto.Sub && (len(args) == 2 || len(args) == 3):
		s := &sub{subject: string(args[0]), sid: string(args[len(args)-1])}
		if len(args) == 3 {
			s.queue = string(args[1])
		}
		if t.subs[s.sid] = s; t.changed != nil {
			t.changed(s)
		}
	case op == proto.Unsub && len(args) > 0 && t.subs[string(args[0])] != nil:
		s := t.subs[string(args[0])]
		if s.max = 0; len(args) > 1 {
			s.max, _ = strconv.Atoi(string(args[1])) // a server takes a bad count for none, too
		}
		if s.max > s.delivered {
			return s.appendLimit(out)
		}
		t.remove(s)
		return appendUnsub(out, s.sid)
	}
	return append(out, line...)
}
