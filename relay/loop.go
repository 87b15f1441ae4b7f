package relay

import (
	"bytes"
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
)

// A leaf node finds loops by subscribing to a subject of its own under
// loopPrefix: if that comes back, it drops the link and waits for 30 s. But it
// also comes back after a failover, for as long as the cluster remembers the
// old link, which is minutes if the path to the old hub broke.
//
// So the relay marks these subjects with their link on the way out, and takes
// the mark off on the way in, unless it is that of a link which has ended.
const (
	loopPrefix = "$LDS."
	markStart  = "~"
)

// leafMarks is shared by all relays of the process, because a reload gives a changed
// remote a new relay, which must know the old one's links.
var leafMarks loopMarks

// loopMarks holds the marks of leaf links.
type loopMarks struct {
	mu     sync.Mutex
	prefix string
	count  int
	open   []string
}

// begin returns the mark of a new link.
func (m *loopMarks) begin() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count++
	if m.count == 1 {
		m.prefix = rand.Text()[:12]
	}
	mark := m.prefix + strconv.Itoa(m.count)
	m.open = append(m.open, mark)
	return mark
}

func (m *loopMarks) end(mark string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.open = slices.DeleteFunc(m.open, func(open string) bool { return open == mark })
}

// unmark returns subject as the leaf node is to see it.
func (m *loopMarks) unmark(subject []byte) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	parts := bytes.Split(subject, []byte(markStart))
	for _, mark := range parts[1:] {
		if bytes.HasPrefix(mark, []byte(m.prefix)) && !slices.Contains(m.open, string(mark)) {
			return subject
		}
	}
	return parts[0]
}

// renameLoopSubject returns a line with another subject if it starts or ends a
// subscription that serves to find loops. For any other it returns nil.
func renameLoopSubject(line []byte, rename func(subject []byte) []byte) []byte {
	subject := loopSubject(line)
	if subject == nil {
		return nil
	}
	const start = len("LS+ ")
	return slices.Concat(line[:start], rename(subject), line[start+len(subject):])
}

// loopSubject returns the subject of a line that starts or ends a subscription
// under loopPrefix, or nil.
func loopSubject(line []byte) (subject []byte) {
	op, args, _ := bytes.Cut(bytes.TrimRight(line, "\r\n "), []byte(" "))
	if (string(op) == "LS+" || string(op) == "LS-") && bytes.HasPrefix(args, []byte(loopPrefix)) {
		subject, _, _ = bytes.Cut(args, []byte(" "))
	}
	return subject
}
