package jsbed

import (
	"cmp"
	"context"
	"errors"
	"time"
)

var errReplaced = errors.New("replaced after a silence")

// keepReading runs an ordered consumer or a watcher. read begins at a stream
// sequence and lasts until its context ends. It is called again if it fails, and
// with the tuned settings also if it falls silent.
func (a *App) keepReading(log *readLog, read func(ctx context.Context, sequence uint64, receive func([]byte)) error) {
	a.tasks.every(pollInterval, func() {
		ctx, cancel := context.WithCancelCause(a.tasks.ctx)
		defer cancel(nil)
		heard := func() {}
		if a.replaceAfter > 0 {
			silence := time.AfterFunc(a.replaceAfter, func() { cancel(errReplaced) })
			defer silence.Stop()
			heard = func() { silence.Reset(a.replaceAfter) }
		}
		// The feed's number 0 has sequence 1.
		err := read(ctx, uint64(log.firstLacking())+1, func(data []byte) {
			if ctx.Err() == nil { // or else its replacement receives this too
				heard()
				log.receive(data)
			}
		})
		if a.tasks.ctx.Err() == nil {
			log.errors.add(cmp.Or(context.Cause(ctx), err))
		}
	})
}
