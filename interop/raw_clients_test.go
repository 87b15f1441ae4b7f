package interop

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// rawClient makes the requests of another library on a core connection. It has none of that
// library's repairs, so its readers go on only if the relay keeps them going.
type rawClient struct {
	run
	t    testing.TB
	conn *nats.Conn
}

// watchers are the readers of KV buckets.
var watchers = []struct{ reader, stream, policy string }{
	{"updates", "KV_quiet", "new"},
	{"watcher", "KV_jsbed", "last_per_subject"},
}

// create asks for an ordered consumer. Its subject ends in suffix, and fields are added to its configuration.
func (c rawClient) create(stream, suffix, policy, fields string) {
	c.t.Helper()
	body := fmt.Sprintf(`{"stream_name":%q,"config":{"deliver_policy":%q,"filter_subject":">","ack_policy":"none","max_deliver":1,"num_replicas":1,"mem_storage":true,%s}}`, stream, policy, fields)
	reply, err := c.conn.Request(c.api+".CONSUMER.CREATE."+stream+suffix, []byte(body), testbed.Patience)
	require.NoError(c.t, err)
	require.NotContains(c.t, string(reply.Data), `"error"`)
}

func pushTo(inbox string) string {
	return fmt.Sprintf(`"deliver_subject":%q,"flow_control":true,"idle_heartbeat":5000000000`, inbox)
}

// subscribe reports the deliveries on subject. It calls then, unless it is nil, after each delivery or status.
func (c rawClient) subscribe(reader, subject string, then func(*nats.Msg)) {
	c.t.Helper()
	var count uint64
	_, err := c.conn.Subscribe(subject, func(m *nats.Msg) {
		if meta, err := m.Metadata(); err == nil { // Otherwise it is a status.
			count++
			// A real client would give up an ordered consumer here.
			if !isDurable(reader) && meta.Sequence.Consumer != count {
				c.report(reader, "a gap in the count of deliveries")
			}
			c.report(reader, string(m.Data))
		}
		if then != nil {
			then(m)
		}
	})
	require.NoError(c.t, err)
}

// startLikeJava pulls with a new reply subject each time, under one wildcard, and names its
// ordered consumers by a bare ID.
func startLikeJava(t testing.TB, r run) {
	t.Helper()
	c := rawClient{r, t, connect(t, r.url)}
	for _, w := range watchers {
		name, inbox := rand.Text(), nats.NewInbox()
		c.subscribe(w.reader, inbox, nil)
		c.create(w.stream, "."+name, w.policy, fmt.Sprintf(`"name":%q,%s`, name, pushTo(inbox)))
	}
	name := rand.Text()
	c.create("feed", "."+name, "all", fmt.Sprintf(`"name":%q,"inactive_threshold":30000000000`, name))
	for reader, consumer := range map[string]string{"consume": r.name + "-consume", "ordered": name} {
		inbox, pulls, received := nats.NewInbox(), atomic.Int64{}, 0
		pull := func(batch int) {
			body := fmt.Appendf(nil, `{"batch":%d,"expires":30000000000,"idle_heartbeat":15000000000}`, batch)
			_ = c.conn.PublishRequest(r.api+".CONSUMER.MSG.NEXT.feed."+consumer, fmt.Sprint(inbox, ".", pulls.Add(1)), body) // A failure shows as a stall.
		}
		c.subscribe(reader, inbox+".*", func(m *nats.Msg) {
			if m.Reply == "" {
				// What is left of a pull that expires is asked for again, or a long run would use them all up.
				if left, _ := strconv.Atoi(m.Header.Get("Nats-Pending-Messages")); m.Header.Get("Status") == "408" && left > 0 {
					pull(left)
				}
				return
			}
			if isDurable(reader) {
				_ = m.Ack() // The message comes again if this is lost.
			}
			if received++; received%25 == 0 {
				pull(25)
			}
		})
		pull(100)
	}
}

// startLikePython leaves the names of its ordered consumers to the server, and subscribes
// afterwards. Its pulls have both no_wait and an expiry.
func startLikePython(t testing.TB, r run) {
	t.Helper()
	c := rawClient{r, t, connect(t, r.url)}
	for _, w := range append(watchers[:2:2], struct{ reader, stream, policy string }{"ordered", "feed", "all"}) {
		inbox := nats.NewInbox()
		c.create(w.stream, "", w.policy, pushTo(inbox))
		c.subscribe(w.reader, inbox, nil)
	}
	sub, err := c.conn.SubscribeSync(nats.NewInbox())
	require.NoError(t, err)
	r.repeat(t, "fetch", 10*time.Millisecond, func() error {
		err := c.conn.PublishRequest(r.api+".CONSUMER.MSG.NEXT.feed."+r.name+"-fetch", sub.Subject, []byte(`{"batch":5,"expires":4900000000,"no_wait":true}`))
		if err != nil {
			return err
		}
		for range 5 {
			m, err := sub.NextMsg(5 * time.Second)
			if err != nil || m.Reply == "" { // A status ends the fetch.
				return err
			}
			r.report("fetch", string(m.Data))
			_ = m.Ack() // The message comes again if this is lost.
		}
		return nil
	})
}
