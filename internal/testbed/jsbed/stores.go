package jsbed

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func (a *App) startWatcher(tb testing.TB) {
	tb.Helper()
	kv := create(tb, func(ctx context.Context) (jetstream.KeyValue, error) { return a.js.KeyValue(ctx, bucket) })
	log := a.addReader("KV watcher", &a.feed.updates)
	a.keepReading(log, func(ctx context.Context, revision uint64, receive func([]byte)) error {
		watcher, err := kv.WatchAll(ctx, jetstream.ResumeFromRevision(revision))
		if err != nil {
			return err
		}
		for entry := range watcher.Updates() {
			if entry != nil { // nil marks the end of the initial values
				receive(entry.Value())
			}
		}
		return errors.New("the watcher ended")
	})
}

// ChunkHandler is the function with which nats.go writes an object's chunks into a pipe.
// If a chunk comes but the reply to the creation of its consumer does not, Get returns an
// error and leaves the pipe open, with no reader. The handler then waits for ever.
const ChunkHandler = "github.com/nats-io/nats.go/jetstream.(*obs).Get.func2"

func (a *App) startObjectReads(tb testing.TB) {
	tb.Helper()
	store := create(tb, func(ctx context.Context) (jetstream.ObjectStore, error) { return a.js.ObjectStore(ctx, bucket) })
	log := &callLog{name: "object read"}
	a.readers = append(a.readers, log)
	// Each read creates a consumer, which is too dear to do at the feed's rate.
	a.tasks.every(20*a.feed.interval, func() {
		log.call(func() error {
			ctx, cancel := a.callContext()
			defer cancel()
			data, err := store.GetBytes(ctx, objectName)
			if err == nil && !bytes.Equal(data, object) {
				return errors.New("the object is damaged")
			}
			return err
		})
	})
}
