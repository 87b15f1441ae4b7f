package readers

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

const (
	// lostCreateTime is how long a client's request for a consumer may go unanswered, after
	// a change in the cluster, before it is repeated. It is forgotten after maxCreateTime,
	// when the client has given up.
	lostCreateTime = time.Second
	maxCreateTime  = 10 * time.Second
	// deleteTime is what the cluster gets to delete a consumer. No reply comes for one
	// whose server has gone.
	deleteTime = 100 * time.Millisecond
	// createTime is what it gets to create one.
	createTime = 2 * time.Second
)

// JetStream's codes for some of its errors.
const (
	errNoMetaLeader     = 10008
	errConsumerNotFound = 10014
	errStreamNotFound   = 10059
)

// creation is the step that an ordered consumer's creation has reached.
type creation int

const (
	created   creation = iota
	requested          // by the client
	toDelete           // The name stays taken, and on the old server, until it is deleted.
	toCreate
	awaited // The machine's request has gone out.
)

// ordered is what it takes to create an ordered consumer again. Such a consumer is not
// durable, takes no acknowledgements and lives on one server, so the client's last message
// is all of its state. KV watchers and object reads use them too.
type ordered struct {
	subject     string // of the client's request
	body        []byte
	reply       string // of that request, until it has been answered
	askedAt     time.Time
	pushesTo    string // or "", for a pull consumer
	flowControl bool
	onlyNew     bool   // it is to deliver nothing from before it was first created
	startSeq    uint64 // the stream's next sequence at that time
	hadPending  bool   // it had messages to deliver at that time

	step      creation
	stepAt    time.Time // when the next step is due
	createdAt time.Time
	// offset is added to the consumer's own count of deliveries, which begins anew with it.
	// A client takes any other step than 1 for a loss.
	offset uint64
	// repeated says that the machine has asked for the consumer too, so there can be two.
	repeated bool
}

func (c *consumer) pushes() bool { return c.ordered != nil && c.ordered.pushesTo != "" }

func (c *consumer) isBeingCreated() bool { return c.ordered != nil && c.ordered.step != created }

// isNext reports false for a delivery that the client must not get. Once the machine has asked
// for a consumer, two can deliver: a deleted one goes on for a moment, and a server that returns
// runs it again from its start, until it learns of the deletion.
func (c *consumer) isNext(ack []byte) bool {
	if c.ordered == nil || !c.ordered.repeated {
		return true
	}
	stream, count, ok := parseAck(ack)
	_, last, _ := parseAck(c.lastAck)
	return !ok || stream >= c.nextSequence() && count+c.ordered.offset == last+1
}

// onOutOfTurn hides such a delivery. It may have used up a part of a pull, and one that is
// ahead of the client may follow a loss. A new consumer mends both.
func (m *Machine) onOutOfTurn(c *consumer, ack []byte) {
	m.do.Hide = true
	if stream, _, _ := parseAck(ack); stream >= c.nextSequence() || !c.pushes() {
		m.recreate(c)
	}
}

// nextSequence returns where in its stream an ordered consumer has to go on, or 0 if that is
// still where the client's request says.
func (c *consumer) nextSequence() uint64 {
	if stream, _, ok := parseAck(c.lastAck); ok {
		return stream + 1
	}
	if c.ordered.onlyNew {
		return c.ordered.startSeq
	}
	return 0
}

func (m *Machine) onCreate(name consumerName, f *proto.Frame) {
	var request struct {
		Config struct {
			Durable     string `json:"durable_name"`
			AckPolicy   string `json:"ack_policy"`
			Policy      string `json:"deliver_policy"`
			Subject     string `json:"deliver_subject"`
			Group       string `json:"deliver_group"`
			Replicas    int    `json:"num_replicas"`
			Memory      bool   `json:"mem_storage"`
			FlowControl bool   `json:"flow_control"`
		}
	}
	err := json.Unmarshal(f.Data(), &request)
	config := request.Config
	isOrdered := config.Durable == "" && config.AckPolicy == "none" && config.Group == "" && config.Replicas <= 1 && (config.Memory || config.FlowControl)
	if err != nil || !isOrdered || len(m.creating) >= maxConsumers {
		return
	}
	if known := m.consumers[name]; known != nil && known.ordered != nil && known.ordered.step == created {
		return // The client updates a consumer that it has.
	}
	c := &consumer{consumerName: name, ordered: &ordered{
		subject: string(f.Subject), body: bytes.Clone(f.Data()), reply: string(f.Reply), askedAt: m.now,
		pushesTo: config.Subject, flowControl: config.FlowControl, onlyNew: config.Policy == "new",
		step: requested, stepAt: m.now.Add(lostCreateTime),
	}}
	if name.name == "" {
		// The reply will have the name. Until then this one is unique, and no subject.
		c.name = " " + c.ordered.reply
	}
	if added := m.addConsumer(c); !added {
		return
	}
	if c.pushes() {
		m.readerOf(c, config.Subject)
	}
	if m.creating == nil {
		m.creating = map[string]*consumer{}
	}
	m.creating[c.ordered.reply] = c
	m.wake(c.ordered.stepAt)
}

func (c *consumer) hasName() bool { return c.name != "" && c.name[0] != ' ' }

// consumerInfo is the reply to a request that creates a consumer, or asks about one.
type consumerInfo struct {
	Error *struct {
		Code int `json:"err_code"`
	}
	Name   string
	Config struct {
		Metadata struct {
			APILevel string `json:"_nats.level"` // It is there from 2.11 on.
		}
	}
	Delivered struct {
		Consumer uint64    `json:"consumer_seq"`
		Stream   uint64    `json:"stream_seq"`
		Last     time.Time `json:"last_active"`
	}
	Waiting int    `json:"num_waiting"`
	Pending uint64 `json:"num_pending"`
	Cluster struct {
		LeaderSince time.Time `json:"leader_since"`
		Replicas    []struct{}
	}
	Time time.Time `json:"ts"`
}

// parseInfo reports false unless data describes a consumer.
func parseInfo(data []byte) (info consumerInfo, ok bool) {
	err := json.Unmarshal(data, &info)
	return info, err == nil && info.Error == nil && proto.IsToken(info.Name)
}

func (m *Machine) onCreateReply(r Replied) {
	c := m.creating[string(r.Frame.Subject)]
	if c == nil {
		return
	}
	info, ok := parseInfo(r.Frame.Data())
	// Every server says this during the meta group's election, so the request counts as lost.
	// If the next meets the same, it is no hand-over, and the client has to know.
	repeats := !c.ordered.repeated && !r.Counted && m.consumers[c.consumerName] == c && m.mayRecreate()
	if info.Error != nil && info.Error.Code == errNoMetaLeader && repeats {
		m.do.Hide, c.failedAt, c.ordered.stepAt = true, m.now, m.now.Add(longPause)
		m.wake(c.ordered.stepAt)
		return
	}
	delete(m.creating, c.ordered.reply)
	// One that has delivered already was there before, and may have other readers.
	if !ok || len(info.Cluster.Replicas) > 0 || info.Delivered.Consumer > 0 && len(c.lastAck) == 0 {
		m.dropConsumer(c)
		return
	}
	c.ordered.reply, c.ordered.startSeq = "", info.Delivered.Stream+1
	c.ordered.hadPending = info.Pending > 0
	m.onCreated(c, info.Name)
}

// tickCreating forgets the requests on which the client has given up.
func (m *Machine) tickCreating() {
	for reply, c := range m.creating {
		if end := c.ordered.askedAt.Add(maxCreateTime); m.now.Before(end) {
			m.wake(end)
		} else {
			delete(m.creating, reply)
			m.dropConsumer(c)
		}
	}
}

func (m *Machine) onCreated(c *consumer, name string) {
	if m.consumers[c.consumerName] != c {
		return
	}
	if name != c.name {
		delete(m.consumers, c.consumerName)
		c.name = name
		m.dropConsumer(m.consumers[c.consumerName])
		m.consumers[c.consumerName] = c
	}
	c.ordered.step, c.ordered.createdAt, c.nextCheck = created, m.now, m.now.Add(silentTime)
	if m.atRisk(c) {
		m.wake(m.now)
	}
}

// recreate starts to replace c, which has gone, if it is an ordered consumer. To do that by
// mistake costs the client nothing but a moment.
func (m *Machine) recreate(c *consumer) {
	if c.ordered != nil && c.ordered.step == created {
		c.ordered.step, c.ordered.stepAt = toDelete, m.now
		m.wake(m.now)
	}
}

func (m *Machine) mayRecreate() bool { return !m.checks.refused[create] && !m.checks.refused[deletion] }

func (m *Machine) tickRecreation(c *consumer) {
	o := c.ordered
	switch {
	case o.step == requested && !m.atRisk(c):
		return
	case !m.atRisk(c) || !m.mayRecreate():
		m.dropConsumer(c) // The client's own heartbeats take over.
		return
	case m.now.Before(o.stepAt):
	case o.step == toDelete || o.step == awaited:
		m.ask(deletion, c, c.subject("DELETE"), nil)
		o.step, o.stepAt = toCreate, m.now.Add(deleteTime)
	case !c.hasName(): // It cannot be deleted, and each request makes one of its own.
		m.create(c)
		o.stepAt = m.now.Add(lostCreateTime)
	default:
		m.create(c)
		o.step, o.stepAt = awaited, m.now.Add(createTime)
	}
	m.wake(o.stepAt)
}

// create repeats the client's request, from where the client has got to.
func (m *Machine) create(c *consumer) {
	o := c.ordered
	o.repeated = true
	if o.step == requested { // The first may only be slow, so this one must not differ.
		m.do.Publish = append(m.do.Publish, Request{Subject: o.subject, Reply: o.reply, Data: o.body})
		return
	}
	_, o.offset, _ = parseAck(c.lastAck)
	body := object(o.body)
	config := object(body["config"])
	// The client may have left the name to the server, and knows the consumer by it now.
	config["name"], _ = json.Marshal(c.name) // A string cannot fail.
	if start := c.nextSequence(); start > 0 {
		delete(config, "opt_start_time")
		config["deliver_policy"], config["opt_start_seq"] = json.RawMessage(`"by_start_sequence"`), strconv.AppendUint(nil, start, 10)
	}
	body["config"] = marshal(config)
	if o.reply != "" {
		m.do.Publish = append(m.do.Publish, Request{Subject: o.subject, Reply: o.reply, Data: marshal(body)})
		return
	}
	for r := range c.readers {
		m.markLost(r, r.owed, 0)
	}
	m.ask(create, c, o.subject, marshal(body))
}

func (m *Machine) onCreateAnswer(c *consumer, a Answered) {
	info, ok := parseInfo(a.Data)
	switch {
	case c.ordered.step != awaited, errors.Is(a.Err, ErrNoAnswer):
	case ok:
		m.onCreated(c, info.Name)
		if c.pushes() && c.ordered.flowControl && !c.wasHeardSince(a.Question.askedAt) {
			m.tellHeartbeat(c)
		}
	case info.Error != nil && info.Error.Code == errStreamNotFound:
		m.dropConsumer(c)
	default:
		c.ordered.stepAt = m.now.Add(longPause)
		m.wake(c.ordered.stepAt)
	}
}

// tellHeartbeat stands in for the one that was due from c's predecessor, since c waits a whole
// period before its first. A client that misses two starts anew, and a watcher of updates that
// has seen none then starts at the bucket's first key. Flow control implies heartbeats.
func (m *Machine) tellHeartbeat(c *consumer) {
	stream, count, _ := parseAck(c.lastAck)
	header := fmt.Sprintf("NATS/1.0 100 Idle Heartbeat\r\n%s: %d\r\nNats-Last-Stream: %d\r\n\r\n", lastConsumer, count, stream)
	m.do.Tell = append(m.do.Tell, Status{Inbox: c.ordered.pushesTo, Subject: c.ordered.pushesTo, Header: header})
}

const lastConsumer = "Nats-Last-Consumer"

// renumberHeartbeat applies the offset to the count of deliveries in a heartbeat.
func (m *Machine) renumberHeartbeat(c *consumer, f *proto.Frame) {
	if c.ordered == nil || c.ordered.offset == 0 || f.HeaderNumber(lastConsumer) < 0 {
		return
	}
	count := uint64(f.HeaderNumber(lastConsumer))
	field := func(n uint64) []byte { return []byte(lastConsumer + ": " + strconv.FormatUint(n, 10)) }
	header := bytes.Replace(f.Header(), field(count), field(count+c.ordered.offset), 1)
	m.do.Replace = proto.StatusMessage(string(f.Subject), string(f.SID), string(header))
}
