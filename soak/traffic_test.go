package soak

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

const streamName = "SOAK"

// ledger is the record of one client's messages.
type ledger struct {
	published atomic.Int64 // the number of its last core message
	latest    atomic.Int64 // the highest number received from its neighbour
	delivered sync.Map     // of each delivery that one of its messages has had
	acked     []ack        // read once the traffic has stopped
}

type delivery struct {
	subject string
	number  int64
}

type ack struct {
	sequence uint64
	data     string
}

// payload is a message that names itself. Its length varies with its number.
func payload(sender int, number int64) []byte {
	return append(fmt.Appendf(nil, "%d %d ", sender, number), bytes.Repeat([]byte("PING\r\n"), int(number%100))...)
}

// publish sends each number to the client's one listener, and to a queue group
// of all clients. The two have separate subjects, because nats-server itself
// repeats messages to plain subscribers when a queue member leaves.
func (f *fleet) publish(ctx context.Context, sender int) {
	c := f.clients[sender]
	every(ctx, 50*time.Millisecond, func() {
		data := payload(sender, c.published.Add(1))
		for _, subject := range []string{"ring." + c.name, "work"} {
			if err := c.Publish(subject, data); err != nil {
				f.found.add("%s cannot publish: %v\n%s", c.name, err, c.history())
			}
		}
	})
}

func (f *fleet) subscribe(c *client) {
	_, err := c.Subscribe("ring."+c.neighbour.name, func(m *nats.Msg) { c.latest.Store(max(c.latest.Load(), f.receive(c, m))) })
	require.NoError(f.t, err)
	_, err = c.QueueSubscribe("work", "workers", func(m *nats.Msg) { f.receive(c, m) })
	require.NoError(f.t, err)
	// The first request starts a goroutine for replies, which is no leak.
	_, err = c.Request("nobody", nil, time.Millisecond)
	require.Error(f.t, err)
}

// receive checks a message that reached c, and returns its number.
func (f *fleet) receive(c *client, m *nats.Msg) (number int64) {
	f.received.Add(1)
	if c.transport == overBalancer { // Its events name the balancer, and not the node.
		c.arrive(c.node())
	}
	var sender int
	if _, err := fmt.Sscan(string(m.Data), &sender, &number); err != nil || !bytes.Equal(m.Data, payload(sender, number)) {
		f.found.add("%s got a damaged message: %q\n%s", c.name, m.Data, c.history())
		return 0
	}
	from := f.clients[sender]
	// To keep m.Subject would add to the heap that counts as the client's.
	if first, again := from.delivered.LoadOrStore(delivery{m.Sub.Subject, number}, c); again && (m.Sub.Queue != "" || !c.cameBack()) {
		f.found.add("message %d of %s on %s reached %s, and at %s %s\n%s\n%s", number, from.name, m.Subject,
			first.(*client).name, time.Now().Format("15:04:05.000"), c.name, c.history(), from.history())
	}
	return number
}

func (f *fleet) createStream() {
	js, err := jetstream.New(f.clients[0].Conn)
	require.NoError(f.t, err)
	testbed.Eventually(f.t, func() bool {
		ctx, cancel := context.WithTimeout(f.t.Context(), 4*timeout)
		defer cancel()
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: streamName, Subjects: []string{"stored"}, Replicas: clusterSize})
		return err == nil
	}, "the stream was not created")
}

// store publishes to the stream and keeps the acknowledgements. A publish that
// fails promises nothing.
func (c *client) store(ctx context.Context) {
	js, _ := jetstream.New(c.Conn) // only an option can fail
	number := 0
	every(ctx, time.Second, func() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		number++
		data := fmt.Sprint(c.name, " ", number)
		if reply, err := js.Publish(ctx, "stored", []byte(data)); err == nil {
			c.acked = append(c.acked, ack{reply.Sequence, data})
		}
	})
}

// requireStored reads back the acknowledged messages, and returns their number.
// It does not ask through the leaf node, whose link does not carry the API.
func (f *fleet) requireStored() (count int) {
	var readers sync.WaitGroup
	for _, c := range f.clients {
		count += len(c.acked)
		readers.Go(func() {
			for _, a := range c.acked {
				if data, err := f.clients[0].read(a.sequence); err != nil || data != a.data {
					f.found.add("%q was acknowledged as message %d, which is %q (error: %v)", a.data, a.sequence, data, err)
					return
				}
			}
		})
	}
	readers.Wait()
	require.Empty(f.t, f.found.all())
	require.Positive(f.t, count, "no message was acknowledged")
	return count
}

// read returns a message of the stream, which may have to elect a leader first.
func (c *client) read(sequence uint64) (string, error) {
	js, _ := c.JetStream(nats.MaxWait(timeout)) // only an option can fail
	for deadline := time.Now().Add(testbed.Patience); ; time.Sleep(50 * time.Millisecond) {
		m, err := js.GetMsg(streamName, sequence)
		if err == nil {
			return string(m.Data), nil
		}
		if time.Now().After(deadline) {
			return "", err
		}
	}
}

func every(ctx context.Context, d time.Duration, do func()) {
	tick := time.NewTicker(d)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}
