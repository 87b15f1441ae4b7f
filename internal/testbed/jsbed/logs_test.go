package jsbed

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAccounting(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }

	t.Run("reader", func(t *testing.T) {
		// The feed pauses for a minute before number 1, which is no stall.
		feed := &ackLog{acked: []time.Time{at(1), at(61), at(62), at(63), at(70)}}
		log := &readLog{source: feed, start: at(0), seen: map[int]bool{}}
		log.add(0, at(1))
		log.add(2, at(64))
		log.add(2, at(65))
		log.add(1, at(66))
		assert.True(t, log.caughtUp(at(63)))
		assert.False(t, log.caughtUp(at(67)))
		assert.Equal(t, Result{Done: 3, Stall: 3 * time.Second, Delay: 5 * time.Second, Missed: 1, Repeated: 1}, log.result(at(67), at(67)))
		assert.Equal(t, 14*time.Second, log.result(at(67), at(80)).Stall, "a stall that never ends counts too")
	})

	t.Run("calls", func(t *testing.T) {
		var log callLog
		log.add(at(1), at(2), nil)
		log.add(at(10), at(12), errors.New("timeout"))
		log.add(at(12), at(14), errors.New("timeout"))
		assert.False(t, log.caughtUp(at(5)))
		assert.Equal(t, 10*time.Second, log.result(at(20), at(20)).Stall, "a stall that never ends counts too")
		log.add(at(14), at(15), nil)
		assert.True(t, log.caughtUp(at(5)))
		assert.Equal(t, Result{Done: 2, Stall: 5 * time.Second, Failed: 2, Errors: map[string]int{"timeout": 2}}, log.result(at(20), at(20)))
	})
}
