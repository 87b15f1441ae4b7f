package natsconn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/selector"
)

func TestRebalancesToTheNearestServer(t *testing.T) {
	t.Parallel()
	a, b := testbed.StartServer(t), testbed.StartServer(t)
	toA, toB := testbed.StartProxy(t, a.URL()), testbed.StartProxy(t, b.URL())
	toA.Delay(150 * time.Millisecond)
	cfg := inOrder(at(toA.URL()), at(toB.URL()))
	cfg.Selector, cfg.ProbeEvery, cfg.Rebalance = selector.Nearest(selector.Random()), 20*time.Millisecond, 20*time.Millisecond
	events := keepDiary(&cfg)
	c := connect(t, cfg)
	echo := subscribe(t, c)
	awaitServer(t, c, b)

	toA.Delay(0)
	toB.Delay(150 * time.Millisecond)
	awaitServer(t, c, a)
	echo()
	assert.Equal(t, selector.ReasonRebalance, awaitEntries[failover.Moved](t, events, 1)[0].Reason)
}
