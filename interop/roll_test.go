package interop

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/jsbed"
	"github.com/natscout/natscout/natscouttest"
	"github.com/natscout/natscout/relay"
)

// Each client runs these readers on its library's defaults, and reports each value that one gets:
//
//	consume, fetch, push  durable consumers of the stream "feed", named CLIENT-READER
//	ordered               an ordered consumer of that stream
//	watcher               a watcher of the bucket "jsbed"
//	updates               a watcher of only the updates to the bucket "quiet", which has old keys
//	object                reads of an object, four times a second; the value is its size
//
// A value that starts with "error" is one that the library has returned.
//
// By default the test only waits for the readers. scripts/test-clients times them with these flags.
var (
	clientNames = flag.String("clients", "go,node,c,like-java,like-python", "the clients to run")
	away        = flag.Duration("away", 0, "how long each node stays away at least")
	maxStall    = flag.Duration("max-stall", 0, "the longest stall beyond the servers' elections, or 0 for any")
)

const (
	clock     = "04:05.0" // for the log
	feedEvery = 100 * time.Millisecond
)

func TestReadersOfAllClientsGoOnThroughARoll(t *testing.T) {
	t.Parallel()
	type setup struct {
		api         string
		options     []testbed.Option
		subscribers []string
	}
	setups := map[string]setup{
		"defaults": {api: "$JS.API"},
		"a domain and no gossip": {api: "$JS.hub.API", options: []testbed.Option{
			testbed.NoAdvertise(), func(o *server.Options) { o.JetStreamDomain = "hub" },
		}},
	}
	if *maxStall > 0 { // It only makes stalls longer, and natsconn's tests show that they end.
		setups["a subscriber to all"] = setup{api: "$JS.API", subscribers: []string{">"}}
	}
	for name, tc := range setups {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startReaderBed(t, tc.options...)
			for _, subject := range tc.subscribers {
				_, err := b.js.Conn().Subscribe(subject, func(*nats.Msg) {})
				require.NoError(t, err)
			}
			for name := range strings.SplitSeq(*clientNames, ",") {
				b.startClient(name, run{name: name, url: b.relayURL, api: tc.api})
			}
			b.restartEach(func(s *natscouttest.Server) {
				jsbed.StopOnceEmpty(t, s)
				b.awaitReaders()
			})
			b.requireAllDelivered()
			b.all(func(name readerName, r *record) bool {
				return name.reader == "updates" || *maxStall == 0 || assert.LessOrEqual(t, r.worst, *maxStall, "%s", name)
			})
		})
	}
}

// readerBed is a cluster with a feed, a relay, and the readers of some clients.
type readerBed struct {
	stalls
	t        testing.TB
	cluster  *natscouttest.Cluster
	registry discoverytest.Backend
	feed     *jsbed.Feed
	js       jetstream.JetStream // on the node that stays
	quiet    jetstream.KeyValue
	relayURL string
}

func startReaderBed(t testing.TB, options ...testbed.Option) *readerBed {
	t.Helper()
	b := &readerBed{t: t, stalls: stalls{records: map[readerName]*record{}}}
	b.cluster = natscouttest.NewCluster(t, natscouttest.Config{JetStream: true, Options: func(o *server.Options) {
		for _, option := range append(options, jsbed.LongGrace()) {
			option(o)
		}
	}})
	b.registry.SetURLs(b.urls()...)
	peer := connect(t, b.cluster.AddBystander())
	b.feed = jsbed.StartFeed(t, peer, feedEvery)
	var err error
	b.js, err = jetstream.New(peer)
	require.NoError(t, err)
	b.retry(func(ctx context.Context) error {
		b.quiet, err = b.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "quiet", Replicas: 3})
		return err
	})
	for n := range 20 {
		b.put(strconv.Itoa(n), "old")
	}
	for _, s := range b.cluster.Servers() {
		testbed.Eventually(t, func() bool { return s.Embedded().Healthz(nil).Error == "" })
	}
	b.relayURL = "nats://" + startRelay(t, relay.Config{Upstream: failover.Config{Backends: []discovery.Backend{&b.registry}}}).Addr().String()
	return b
}

func (b *readerBed) urls() []string { return strings.Split(b.cluster.URL(), ",") }

// retry is for a request that an election may swallow.
func (b *readerBed) retry(request func(context.Context) error) {
	b.t.Helper()
	testbed.Eventually(b.t, func() bool {
		ctx, cancel := context.WithTimeout(b.t.Context(), 2*time.Second)
		defer cancel()
		return request(ctx) == nil
	})
}

func (b *readerBed) put(key, value string) {
	b.t.Helper()
	b.retry(func(ctx context.Context) error {
		_, err := b.js.Publish(ctx, "$KV.quiet."+key, []byte(value), jetstream.WithMsgID(key))
		return err
	})
}

// startClient returns when each of the client's readers has had a value.
func (b *readerBed) startClient(library string, r run) {
	b.t.Helper()
	client, known := clients[library]
	require.True(b.t, known, "-clients: %q is none of %v", library, slices.Sorted(maps.Keys(clients)))
	readers := strings.Fields(client.readers)
	for _, reader := range []string{"consume", "fetch", "push"} {
		// A change of leader can drop a delivery, which comes again after AckWait.
		config := jetstream.ConsumerConfig{Durable: r.name + "-" + reader, FilterSubject: "feed", AckWait: 5 * time.Second}
		b.retry(func(ctx context.Context) (err error) {
			if reader == "push" {
				config.DeliverSubject = "push." + r.name
				_, err = b.js.CreateOrUpdatePushConsumer(ctx, "feed", config)
			} else {
				_, err = b.js.CreateOrUpdateConsumer(ctx, "feed", config)
			}
			return err
		})
	}
	b.mu.Lock()
	for _, reader := range readers {
		b.records[readerName{r.name, reader}] = &record{}
	}
	b.mu.Unlock()
	r.report = func(reader, text string) { b.add(readerName{r.name, reader}, text) }
	client.start(b.t, r)
	b.awaitReaders()
}

// awaitReaders waits until each reader has had a value that the feed has yet to store.
func (b *readerBed) awaitReaders() {
	b.t.Helper()
	messages, updates := b.feed.Stored()
	next, since := strconv.Itoa(max(messages, updates)+1), time.Now()
	var late []string
	for time.Since(since) < testbed.Patience {
		late = nil
		b.all(func(name readerName, r *record) bool {
			goesOn := name.reader == "updates" || name.reader == "object" && r.heardAt.After(since) || slices.Contains(r.values, next)
			if !goesOn {
				late = append(late, fmt.Sprintf("%s waits for %s after %q, with the errors %q", name, next, r.values[max(0, len(r.values)-3):], r.errors))
			}
			return goesOn
		})
		if late == nil {
			return
		}
		time.Sleep(sampleEvery)
	}
	require.Empty(b.t, late, "readers that do not go on")
}

// restartEach takes each node out of the registry, stops it, and starts it again when it has
// been away. It measures the stalls, and logs them.
func (b *readerBed) restartEach(stop func(*natscouttest.Server)) {
	b.t.Helper()
	var running atomic.Pointer[[]*server.Server]
	noteRunning := func() {
		var all []*server.Server
		for _, node := range b.cluster.Servers() {
			all = append(all, node.Embedded())
		}
		running.Store(&all)
	}
	noteRunning()
	ctx, cancel := context.WithCancel(b.t.Context())
	var measuring sync.WaitGroup
	defer measuring.Wait()
	defer cancel()
	measuring.Go(func() { b.measure(b.feed, func() []*server.Server { return *running.Load() }, ctx.Done()) })

	for i, node := range b.cluster.Servers() {
		b.t.Log(time.Now().Format(clock), "stopping", node.Name())
		b.registry.SetURLs(slices.Delete(b.urls(), i, i+1)...)
		stop(node)
		time.Sleep(*away)
		node.Replace()
		b.registry.SetURLs(b.urls()...)
		noteRunning()
	}
	var lines []string
	b.all(func(name readerName, r *record) bool {
		if name.reader != "updates" {
			lines = append(lines, fmt.Sprintf("%-20s %4.1f s, %4.1f s beyond elections, until %s %q", name, r.longest.Seconds(), r.worst.Seconds(), r.worstAt.Format(clock), r.errors))
		}
		return true
	})
	slices.Sort(lines)
	b.t.Log("longest stalls:\n" + strings.Join(lines, "\n"))
}

// requireAllDelivered ends the feed, and checks what each reader has got.
func (b *readerBed) requireAllDelivered() {
	t := b.t
	t.Helper()
	b.put("last", "new")
	b.feed.Stop()
	messages, updates := b.feed.Stored()
	missing := func(name readerName, r *record) int {
		switch name.reader {
		case "object":
			return 0
		case "updates":
			return max(0, 1-len(r.values))
		case "watcher":
			return r.missing(updates)
		}
		return r.missing(messages)
	}
	assert.Eventually(t, func() bool {
		return b.all(func(name readerName, r *record) bool { return missing(name, r) == 0 })
	}, testbed.Patience, sampleEvery)
	b.all(func(name readerName, r *record) bool {
		assert.Zero(t, missing(name, r), "values that %s has not got", name)
		switch name.reader {
		case "object":
			assert.Equal(t, []string{"10000"}, slices.Compact(slices.Clone(r.values)), "%s", name)
		case "updates":
			assert.Equal(t, []string{"new"}, r.values, "%s", name)
		case "ordered", "watcher":
			for n, value := range r.values {
				if !assert.Equal(t, strconv.Itoa(n), value, "%s", name) {
					break
				}
			}
		}
		return true
	})
}
