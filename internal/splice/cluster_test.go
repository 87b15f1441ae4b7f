package splice

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

// world is a simulated cluster of three on a simulated clock. Every path keeps
// its order, and takes a random time.
type world struct {
	rand   *rand.Rand
	now    time.Time
	events []event
	nodes  [3]*node

	latency time.Duration // of each hop, at most
	stall   time.Duration // of a route now and then, at most
}

type event struct {
	at time.Time
	do func()
}

func newWorld(seed uint64, latency, stall time.Duration) *world {
	w := &world{rand: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(0, 0), latency: latency, stall: stall}
	for i := range w.nodes {
		w.nodes[i] = &node{world: w, id: i, subs: map[string]*nodeSub{}, remote: map[interest]int{}}
	}
	return w
}

func (w *world) within(d time.Duration) time.Duration {
	return time.Duration(w.rand.Int64N(int64(d) + 1))
}

func (w *world) at(t time.Time, do func()) {
	i, _ := slices.BinarySearchFunc(w.events, t, func(e event, t time.Time) int { return cmp.Or(e.at.Compare(t), -1) })
	w.events = slices.Insert(w.events, i, event{t, do})
}

func (w *world) after(d time.Duration, do func()) { w.at(w.now.Add(d), do) }

func (w *world) run() {
	for len(w.events) > 0 {
		e := w.events[0]
		w.now, w.events = e.at, w.events[1:]
		e.do()
	}
}

// path is a queue between two parties.
type path struct {
	lag  time.Duration
	last time.Time
}

func (w *world) send(p *path, extra time.Duration, do func()) {
	if t := w.now.Add(w.within(w.latency) + p.lag + extra); t.After(p.last) {
		p.last = t
	}
	w.at(p.last, do)
}

// node is a server with at most one connection, the client's.
type node struct {
	*world
	id     int
	routes [3]path
	remote map[interest]int

	subs     map[string]*nodeSub
	noEcho   bool
	up, down path
	receive  func([]byte) // the client's end of the connection
}

type interest struct {
	node           int
	subject, queue string
}

type nodeSub struct {
	subject, queue string
	count, max     int
}

func (n *node) route(to int, do func()) {
	var extra time.Duration
	if n.rand.IntN(200) == 0 {
		extra = n.within(n.stall)
	}
	n.send(&n.routes[to], extra, do)
}

func (n *node) announce(s *nodeSub, by int) {
	for to, peer := range n.nodes {
		if peer != n {
			n.route(to, func() { peer.remote[interest{n.id, s.subject, s.queue}] += by })
		}
	}
}

func (n *node) unsubscribe(sid string) {
	if s := n.subs[sid]; s != nil {
		delete(n.subs, sid)
		n.announce(s, -1)
	}
}

// tell sends to the client, in two pieces cut anywhere.
func (n *node) tell(data []byte) {
	cut := n.rand.IntN(len(data) + 1)
	for _, piece := range [][]byte{data[:cut], data[cut:]} {
		n.send(&n.down, 0, func() { n.receive(piece) })
	}
}

// hear takes whole frames from the client.
func (n *node) hear(data []byte) {
	n.send(&n.up, 0, func() {
		for len(data) > 0 {
			line, rest, _ := bytes.Cut(data, []byte("\r\n"))
			switch args := strings.Fields(string(line)); args[0] {
			case "PUB":
				var payload []byte
				payload, rest, _ = bytes.Cut(rest, []byte("\r\n"))
				n.publish(args[1], string(payload), n.noEcho)
			case "SUB":
				s := &nodeSub{subject: args[1], queue: strings.Join(args[2:len(args)-1], "")}
				n.subs[args[len(args)-1]] = s
				n.announce(s, 1)
			case "UNSUB":
				if s := n.subs[args[1]]; s != nil {
					if s.max, _ = strconv.Atoi(strings.Join(args[2:], "")); s.max <= s.count {
						n.unsubscribe(args[1])
					}
				}
			case "PING":
				n.tell([]byte(proto.PongLine))
			}
			data = rest
		}
	})
}

func matches(pattern, subject string) bool { return pattern == ">" || pattern == subject }

// publish deals a message as nats-server does: a queue group's goes to a local
// member if there is one, and otherwise to a node by its number of members.
func (n *node) publish(subject, payload string, notLocally bool) {
	var members []int
	for to := range n.nodes {
		for range n.remote[interest{to, subject, "q"}] {
			members = append(members, to)
		}
	}
	chosen := -1
	if dealt := !notLocally && n.deal(subject, payload, true); !dealt && len(members) > 0 {
		chosen = members[n.rand.IntN(len(members))]
	}
	for to, peer := range n.nodes {
		if to == chosen || n.remote[interest{to, subject, ""}]+n.remote[interest{to, ">", ""}] > 0 {
			n.route(to, func() { peer.routed(subject, payload, to == chosen) })
		}
	}
}

// routed takes a message from a route. One for a queue member who has left is
// passed on to another, whose node gives it to its plain subscriptions too.
func (n *node) routed(subject, payload string, toQueue bool) {
	if n.deal(subject, payload, toQueue) || !toQueue {
		return
	}
	for to, peer := range n.nodes {
		if n.remote[interest{to, subject, "q"}] > 0 {
			n.route(to, func() { peer.routed(subject, payload, true) })
			return
		}
	}
}

// deal delivers to the client, and reports whether a queue member got it.
func (n *node) deal(subject, payload string, toQueue bool) (dealt bool) {
	var plain, members []string
	for sid, s := range n.subs {
		switch {
		case !matches(s.subject, subject):
		case s.queue == "":
			plain = append(plain, sid)
		case toQueue:
			members = append(members, sid)
		}
	}
	slices.Sort(plain)
	if slices.Sort(members); len(members) > 0 {
		plain = append(plain, members[n.rand.IntN(len(members))])
	}
	for _, sid := range plain {
		n.tell(fmt.Appendf(nil, "MSG %s %s %d\r\n%s\r\n", subject, sid, len(payload), payload))
		if s := n.subs[sid]; s.count+1 == s.max {
			n.unsubscribe(sid)
		} else {
			s.count++
		}
	}
	return len(members) > 0
}

// client drives a machine as Conn does, from node 0 to node 1.
type client struct {
	*world
	subs    table
	machine *machine
	on      int // the node
	err     error
	cut     [2]bool // the link to that node is dead

	unparsed []byte
	got      map[string][]string // payloads by sid
	pongs    int
}

func newClient(w *world, noEcho bool) *client {
	c := &client{world: w, subs: table{subs: map[string]*sub{}}, got: map[string][]string{}}
	for i, n := range w.nodes[:2] {
		n.noEcho, n.receive = noEcho, func(data []byte) { c.feed(i, data) }
	}
	return c
}

func (c *client) write(format string, args ...any) {
	frames := fmt.Appendf(nil, format, args...)
	if m := c.machine; m != nil && m.holding {
		m.held = append(m.held, frames...)
		return
	}
	c.nodes[c.on].hear(c.subs.sent(nil, frames))
	c.collect()
}

func (c *client) move() {
	c.machine = newMachine(&c.subs, options{probe: "probe", noEcho: c.nodes[0].noEcho, rtt: 4 * c.latency}, c.now)
	c.tick()
}

func (c *client) tick() {
	if m := c.machine; m != nil && !m.decided() {
		m.tick(c.now)
		c.collect()
		c.after(time.Millisecond, c.tick)
	}
}

// loseNew kills the link to the new node, unless the client is on it.
func (c *client) loseNew() {
	if c.machine != nil && c.on == 0 {
		c.machine.lostNew(errBacklog, c.now)
		c.hangUp(1)
		c.collect()
	}
}

func (c *client) hangUp(i int) {
	n := c.nodes[i]
	c.cut[i] = true
	c.send(&n.up, 0, func() {
		for _, sid := range slices.Sorted(maps.Keys(n.subs)) {
			n.unsubscribe(sid)
		}
	})
}

func (c *client) feed(from int, data []byte) {
	switch m := c.machine; {
	case c.cut[from]:
	case m == nil:
		c.subs.count(data, false)
		c.read(data)
	case from == 0:
		m.fromOld(data, c.now)
	default:
		m.fromNew(data, c.now)
	}
	c.collect()
}

func (c *client) collect() {
	m := c.machine
	if m == nil {
		return
	}
	toOld, toNew := m.take()
	for i, data := range [][]byte{toOld, toNew} {
		if len(data) > 0 && !c.cut[i] {
			c.nodes[i].hear(data)
		}
	}
	if m.phase == tail {
		c.on = 1
	}
	if m.decided() && !c.cut[1-c.on] {
		c.hangUp(1 - c.on)
	}
	if c.err = m.err; m.over(c.now) {
		m.finish()
		c.machine = nil
	}
	c.read(m.toApp)
	m.toApp = nil
}

// read is the application's end.
func (c *client) read(data []byte) {
	c.unparsed = eachFrame(c.unparsed, data, func(f frame) {
		switch {
		case f.isMessage && string(f.sid) != probeSID:
			c.got[string(f.sid)] = append(c.got[string(f.sid)], string(f.payload))
		case string(f.line) == proto.PongLine:
			c.pongs++
		case !f.isMessage:
			panic(fmt.Sprintf("the application read %q", f.line))
		}
	})
}
