package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const header = "| Median (range) | Turns | natscout | Default | Tuned | natscout / default | natscout / tuned |\n" +
	"|---|---|---|---|---|---|---|"

// Samples that are not measurements.
var (
	never   = math.Inf(1) // no recovery within the figure's limit
	refused = math.NaN()  // the contender does not take the servers
)

// figure is one quantity that a scenario measures.
type figure struct {
	unit   string
	limit  time.Duration // how long a trial waits before it gives never
	paired bool          // compare turn by turn
	excess bool          // compare by difference
}

func (f figure) row(name string, ours, stock, tuned []float64) string {
	turns := strconv.Itoa(len(ours))
	if len(stock) != len(ours) {
		turns += fmt.Sprintf(" (default %d)", len(stock))
	}
	return fmt.Sprintf("| %s: %s | %s | %s | %s | %s | %s | %s |", name, f.unit, turns,
		f.cell(ours), f.cell(stock), f.cell(tuned), f.compare(ours, stock), f.compare(ours, tuned))
}

func noteRow(name, note string) string { return fmt.Sprintf("| %s | | %s | | | | |", name, note) }

func (f figure) cell(samples []float64) string {
	low, high := f.number(slices.Min(samples)), f.number(slices.Max(samples))
	if low == high {
		return low
	}
	return fmt.Sprintf("%s (%s to %s)", f.number(median(samples)), low, high)
}

func (f figure) number(v float64) string {
	switch {
	case math.IsNaN(v):
		return "refused"
	case v == never:
		return fmt.Sprint("> ", f.limit.Milliseconds())
	case math.Abs(v) >= 100:
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

func (f figure) compare(ours, theirs []float64) string {
	a, b := median(ours), median(theirs)
	switch {
	case math.IsNaN(a+b) || a+b == never:
		return "-"
	case f.excess:
		return fmt.Sprintf("%+.1f", a-b)
	case b == 0:
		return "-"
	case f.paired:
		ratios := make([]float64, len(theirs))
		for turn := range ratios {
			ratios[turn] = ours[turn] / theirs[turn]
		}
		return fmt.Sprintf("%.2f ±%.2f", median(ratios), margin(ratios))
	}
	return f.number(a / b)
}

func median[T float64 | time.Duration](samples []T) T {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// margin returns half the width of a 95% confidence interval for the median. It
// goes by ranks, and so assumes nothing of the distribution.
func margin(samples []float64) float64 {
	sorted, n := slices.Sorted(slices.Values(samples)), float64(len(samples))
	low := max(0, int(n/2-0.98*math.Sqrt(n))-1)
	return (sorted[len(sorted)-1-low] - sorted[low]) / 2
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

func TestRow(t *testing.T) {
	assert.Equal(t, "| a: ms | 3 (default 1) | 2 (1 to 900) | > 3000 | 4 (4 to > 3000) | - | 0.5 |",
		figure{unit: "ms", limit: 3 * time.Second}.row("a", []float64{900, 1, 2}, []float64{never}, []float64{4, never, 4}))
	assert.Equal(t, "| a: KiB | 1 | 5 | refused | 3 | - | +2.0 |",
		figure{unit: "KiB", excess: true}.row("a", []float64{5}, []float64{refused}, []float64{3}))
	assert.Equal(t, "2.00 ±0.75", figure{paired: true}.compare([]float64{2, 3, 8}, []float64{1, 6, 4}))
}

// Of 100 samples, the 40th and the 61st bound the median.
func TestMargin(t *testing.T) {
	samples := make([]float64, 100)
	for i := range samples {
		samples[i] = float64(100 - i)
	}
	assert.InDelta(t, (61-40)/2.0, margin(samples), 1e-9)
}
