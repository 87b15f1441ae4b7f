package jsbed

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/natscouttest"
)

// stepDownTime covers the second in which a server in lame duck mode hands its leaderships over.
const stepDownTime = 2 * time.Second

// LongGrace is the server option that [StopOnceEmpty] needs.
func LongGrace() testbed.Option { return testbed.LameDuckGrace(2 * testbed.Patience) }

// StopOnceEmpty puts a server into lame duck mode, and stops it when its clients have left.
// A grace period of fixed length would be too short on a busy machine, or slow on any.
func StopOnceEmpty(tb testing.TB, s *natscouttest.Server) {
	var stopping sync.WaitGroup
	stopping.Go(func() {
		time.Sleep(stepDownTime)
		assert.Eventually(tb, func() bool { return s.Embedded().NumClients() == 0 }, testbed.Patience, time.Millisecond)
		s.Embedded().Shutdown()
	})
	s.LameDuck()
	stopping.Wait()
}
