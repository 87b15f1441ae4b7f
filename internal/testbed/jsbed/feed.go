package jsbed

import (
	"bytes"
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// DefaultInterval makes a [Feed] write 100 messages and 100 KV updates a second.
const DefaultInterval = 10 * time.Millisecond

const replicas = 3

// Each stream has one subject, which is the same as its name.
const (
	feedStream   = "feed"
	writesStream = "writes"
	bucket       = "jsbed"
	objectName   = "object"
)

// object takes three chunks.
var object = bytes.Repeat([]byte("0123456789"), 1000)

// Feed writes numbered messages and KV updates, from 0 up. It repeats each under
// one Nats-Msg-Id until it is acknowledged, so each is stored once and in order.
type Feed struct {
	nc                *nats.Conn
	interval          time.Duration
	messages, updates ackLog
	tasks             *tasks
}

// StartFeed creates the streams and buckets with three replicas, and writes a
// message and an update on nc at each interval. A cluster can have one feed.
func StartFeed(tb testing.TB, nc *nats.Conn, interval time.Duration) *Feed {
	tb.Helper()
	js, err := jetstream.New(nc)
	require.NoError(tb, err)
	for _, name := range []string{feedStream, writesStream} {
		create(tb, func(ctx context.Context) (jetstream.Stream, error) {
			return js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Replicas: replicas})
		})
	}
	create(tb, func(ctx context.Context) (jetstream.KeyValue, error) {
		return js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: bucket, Replicas: replicas})
	})
	store := create(tb, func(ctx context.Context) (jetstream.ObjectStore, error) {
		return js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, Replicas: replicas})
	})
	create(tb, func(ctx context.Context) (*jetstream.ObjectInfo, error) {
		meta := jetstream.ObjectMeta{Name: objectName, Opts: &jetstream.ObjectMetaOptions{ChunkSize: 4096}}
		return store.Put(ctx, meta, bytes.NewReader(object))
	})

	f := &Feed{nc: nc, interval: interval, tasks: newTasks(tb)}
	f.write(js, &f.messages, func(string) string { return feedStream })
	// Each update has a key of its own, or the next would replace it unread.
	f.write(js, &f.updates, func(number string) string { return "$KV." + bucket + "." + number })
	return f
}

// Stored returns how many messages and updates have been acknowledged.
func (f *Feed) Stored() (messages, updates int) {
	return len(f.messages.times()), len(f.updates.times())
}

// Stop ends the writing before the test ends.
func (f *Feed) Stop() { f.tasks.stop() }

func (f *Feed) write(js jetstream.JetStream, log *ackLog, subject func(number string) string) {
	f.tasks.every(f.interval, func() {
		ctx, cancel := context.WithTimeout(f.tasks.ctx, tunedTimeout)
		defer cancel()
		number := strconv.Itoa(len(log.times()))
		if _, err := js.Publish(ctx, subject(number), []byte(number), jetstream.WithMsgID(number)); err == nil {
			log.add(time.Now())
		}
	})
}

// create tries until it succeeds, since a new cluster or stream may have no leader yet.
func create[T any](tb testing.TB, try func(context.Context) (T, error)) T {
	tb.Helper()
	for deadline := time.Now().Add(testbed.Patience); ; time.Sleep(pollInterval) {
		ctx, cancel := context.WithTimeout(tb.Context(), 2*time.Second)
		created, err := try(ctx)
		cancel()
		if err == nil || time.Now().After(deadline) {
			require.NoError(tb, err)
			return created
		}
	}
}

// ackLog holds the time at which each number was acknowledged to the feed.
type ackLog struct {
	mu    sync.Mutex
	acked []time.Time // only ever appended to
}

func (l *ackLog) add(at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acked = append(l.acked, at)
}

func (l *ackLog) times() []time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acked
}
