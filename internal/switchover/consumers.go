package switchover

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"time"

	"github.com/natscout/natscout/internal/proto"
)

// A JetStream client restarts its readers when it reconnects. A client that is
// moved never does, and a server that restarts can leave a reader waiting for
// ever. So the Conn follows the readers, and restarts those that need it.

// maxOrdered is how many ordered consumers are followed.
const maxOrdered = 1 << 10

// consumers is what is known of the client's ordered consumers. Those are kept in
// one server's memory, and the client makes another if it is told that one is gone.
type consumers struct {
	ordered map[string]orderedConsumer // by "stream.consumer"
	// abandoned has the largest batch of each ordered consumer that the client left
	// while it was reading, by the part of its name that its successor shares.
	abandoned map[string]int
	// creating has the push readers whose first consumer has been asked for, by the
	// subject of the answer that they wait for.
	creating map[string]*reader
	// pushEnded is set if the client has just ended a push reader's subscription. A
	// client that replaces the consumer subscribes again before it asks for anything.
	pushEnded bool

	changedAt time.Time // of the last change in the cluster
	forbidden bool      // a server has refused a check
}

type orderedConsumer struct {
	subject string // to which it pushes, or empty
	pulled  bool   // the client has pulled from it, so it was made
}

// withoutSerial returns an ordered consumer's name without its serial number.
func withoutSerial(name string) string { return strings.TrimRight(name, "0123456789") }

func (c *consumers) abandon(name string, batch int) {
	if c.abandoned == nil || len(c.abandoned) >= maxOrdered {
		c.abandoned = map[string]int{}
	}
	c.abandoned[withoutSerial(name)] = batch
}

// takeAbandoned returns, once, the batch of the consumer that name has replaced, or 0.
func (c *consumers) takeAbandoned(name string) int {
	batch := c.abandoned[withoutSerial(name)]
	delete(c.abandoned, withoutSerial(name))
	return batch
}

// checkToken ends the subject of a check on a push consumer.
const checkToken = "natscout"

func (c *consumers) refusesCheck(errArg []byte) bool {
	refuses := bytes.Contains(errArg, []byte(`"$JS.FC.`)) && bytes.Contains(errArg, []byte("."+checkToken+`"`))
	c.forbidden = c.forbidden || refuses
	return refuses
}

// onRequest looks at a request of the client's for what it asks of JetStream. The
// start of the subject differs with the domain.
func (c *Conn) onRequest(f *proto.Frame) {
	c.consumers.pushEnded = false
	_, call, ok := bytes.Cut(f.Subject, []byte(".CONSUMER."))
	if !ok {
		return
	}
	if name, ok := bytes.CutPrefix(call, []byte("MSG.NEXT.")); ok {
		if s := c.subs.bySubject[string(f.Reply)]; s != nil && s.queue == "" {
			c.onPull(s, string(name), f)
		}
	} else if name, ok := bytes.CutPrefix(call, []byte("DELETE.")); ok {
		delete(c.consumers.ordered, string(name))
	} else if rest, ok := bytes.CutPrefix(call, []byte("CREATE.")); ok {
		c.onCreate(string(rest), f)
	}
}

// orderedName matches "stream.consumer" for the names that clients make up for
// ordered pull consumers: a unique ID and a serial number. One that the application
// has named is its own, and is never deleted or reported as deleted.
var orderedName = regexp.MustCompile(`\.[0-9A-Za-z]{22}_\d+$`)

func (c *Conn) onCreate(call string, f *proto.Frame) {
	var request struct {
		Config struct {
			Durable     string `json:"durable_name"`
			AckPolicy   string `json:"ack_policy"`
			Memory      bool   `json:"mem_storage"`
			FlowControl bool   `json:"flow_control"`
			Subject     string `json:"deliver_subject"`
		}
	}
	tokens := strings.Split(call, ".")
	if len(tokens) < 2 || json.Unmarshal(f.Data(), &request) != nil {
		return
	}
	name, config := tokens[0]+"."+tokens[1], request.Config
	// Across a domain or an account, the check on a push consumer may not reach it.
	pushes := config.FlowControl && bytes.HasPrefix(f.Subject, []byte("$JS.API."))
	pulls := config.Subject == "" && orderedName.MatchString(name)
	if config.Durable != "" || config.AckPolicy != "none" || !config.Memory || !pushes && !pulls {
		return
	}
	earlier, again := c.consumers.ordered[name]
	if again && pulls && !earlier.pulled {
		// A consumer that was placed on a server as that died never answers, and the
		// client goes on asking for it by the same name. It ignores the reply to this.
		prefix, _, _ := bytes.Cut(f.Subject, []byte(".CONSUMER."))
		c.current.sendf("PUB %s.CONSUMER.DELETE.%s %s-%s 0\r\n\r\n", prefix, name, f.Reply, checkToken)
	}
	if c.consumers.ordered == nil || len(c.consumers.ordered) >= maxOrdered {
		c.consumers.ordered = map[string]orderedConsumer{}
	}
	c.consumers.ordered[name] = orderedConsumer{subject: config.Subject, pulled: earlier.pulled}
	if s := c.subs.bySubject[config.Subject]; s != nil {
		s.reader = &reader{conn: c, sub: s, consumer: name, ordered: true, pushed: true, heard: time.Now()}
		if !s.replaces {
			c.consumers.markCreating(s.reader, string(f.Reply))
		}
	}
}

// markCreating keeps r from being checked until a message comes on reply. The call
// that asked for the consumer fails without one, and a consumer that was made in the
// meantime would deliver to an application that is not reading.
func (c *consumers) markCreating(r *reader, reply string) {
	if c.creating == nil || len(c.creating) >= maxOrdered {
		c.creating = map[string]*reader{}
	}
	c.creating[reply], r.createReply = r, reply
}

func (c *consumers) isCreating(r *reader) bool { return c.creating[r.createReply] == r }

// resumeReader follows a push consumer from the client's last stream on this one.
func (c *Conn) resumeReader(s *subscription) {
	for name, consumer := range c.consumers.ordered {
		if consumer.subject == s.subject {
			s.reader = &reader{conn: c, sub: s, consumer: name, ordered: true, pushed: true, heard: time.Now()}
			s.reader.startChecks()
		}
	}
}

func (c *Conn) dropReader(s *subscription) {
	switch r := s.reader; {
	case r == nil:
	case r.pushed:
		delete(c.consumers.ordered, r.consumer)
		delete(c.consumers.creating, r.createReply)
		c.consumers.pushEnded = true
	case r.ordered && !r.limitsBytes && (r.pulls > 1 || r.wantsMore()):
		// A reader whose only pull has ended was a Fetch, and the next may ask for less.
		c.consumers.abandon(r.consumer, r.largest)
	}
}

// onClusterChange starts to check the readers, because a server is leaving or the
// client has left one.
func (c *Conn) onClusterChange() {
	c.consumers.changedAt = time.Now()
	for _, s := range c.subs.bySID {
		if s.reader != nil {
			s.reader.startChecks()
		}
	}
}
