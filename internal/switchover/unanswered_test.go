package switchover

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withOther gives the client another server, which takes so long to accept it.
func (h *harness) withOther(login time.Duration) {
	h.Configure(Options{DeadAfter: deadAfter, OtherAccepts: func(ctx context.Context) bool {
		select {
		case <-time.After(login):
			return true
		case <-ctx.Done():
			return false
		}
	}})
}

func TestFrozenServerIsLeftWithinTwoSecondsOfAWrite(t *testing.T) {
	for name, size := range map[string]int{"small messages": 128, "large messages": 1 << 20} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHarness(t, 0)
				h.withOther(100 * time.Millisecond)
				h.drain()
				h.flood(size, 100*time.Millisecond)
				require.NoError(t, h.endsWithin(3*time.Second))
				h.server.frozen.Store(true)
				assert.ErrorIs(t, h.endsWithin(2*time.Second), nats.ErrStaleConnection)
			})
		})
	}
}

func TestFrozenServerIsKeptUntilDeadAfter(t *testing.T) {
	for name, prepare := range map[string]func(*harness){
		"by an idle client":   func(h *harness) { h.withOther(0) },
		"if no other answers": func(h *harness) { h.withOther(time.Hour); h.flood(128, time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHarness(t, 0)
				h.drain()
				h.server.frozen.Store(true)
				prepare(h)
				require.NoError(t, h.endsWithin(deadAfter-time.Second))
				assert.ErrorIs(t, h.endsWithin(2*time.Second), nats.ErrStaleConnection)
			})
		})
	}
}

func TestSlowLinkIsNotLeftForAnotherServer(t *testing.T) {
	eachLoad(t, 10<<10, func(t *testing.T, h *harness) {
		h.withOther(0)
		require.NoError(t, h.endsWithin(30*deadAfter))
	})
}

func TestBrokenPathIsLeftInDeadAfterEvenAfterAFastBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 100<<20)
		h.drain()
		h.flood(128, 0)
		require.NoError(t, h.endsWithin(100*time.Millisecond))
		h.mu.Lock()
		assert.Equal(t, maxSpacing, h.current.spacing)
		h.mu.Unlock()
		h.server.deaf.Store(true)
		assert.ErrorIs(t, h.endsWithin(deadAfter+10*time.Millisecond), nats.ErrStaleConnection)
	})
}

func TestSlowLinkToAServerInLameDuckModeIsNotLeftEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 256<<10)
		h.withOther(0)
		h.drain()
		h.server.closed.Store(true)
		_, err := io.WriteString(h.server.first, "INFO {\"server_id\":\"pipe\",\"ldm\":true}\r\n")
		require.NoError(t, err)
		h.flood(1<<20, 0)
		require.NoError(t, h.endsWithin(3*deadAfter))
	})
}

func TestAnswerThatNobodyReadsIsNotTakenForSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 0)
		h.withOther(0)
		h.server.hidden.Store(true)
		_, err := h.Write(publish(1))
		require.NoError(t, err)
		require.NoError(t, h.endsWithin(3*deadAfter))
	})
}
