package compression

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestLevelFor(t *testing.T) {
	const ms = time.Millisecond
	for _, tc := range []struct {
		thresholds []time.Duration
		rtt        time.Duration
		want       string
	}{
		{defaultThresholds, 10 * ms, uncompressed},
		{defaultThresholds, 30 * ms, fast},
		{defaultThresholds, 70 * ms, better},
		{defaultThresholds, 200 * ms, best},
		{[]time.Duration{10 * ms}, 200 * ms, uncompressed},
		{[]time.Duration{10 * ms, 20 * ms}, 200 * ms, fast},
		{[]time.Duration{0, 0, 50 * ms}, ms, better},
	} {
		assert.Equal(t, tc.want, setting{mode: auto, thresholds: tc.thresholds}.levelFor(tc.rtt), "%v at %v", tc.thresholds, tc.rtt)
	}
}

func TestTheLevelFollowsTheRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConn(nil, setting{mode: auto, thresholds: defaultThresholds})
		c.NoteRTT(30 * time.Millisecond)
		c.NoteRTT(time.Second)
		assert.Equal(t, fast, c.level(), "after one long round trip")
		for range 2 {
			time.Sleep(rttPeriod)
			c.NoteRTT(70 * time.Millisecond)
		}
		assert.Equal(t, better, c.level(), "after a period of longer ones")
		c.NoteRTT(time.Millisecond)
		assert.Equal(t, uncompressed, c.level(), "after a shorter one")
	})
}
