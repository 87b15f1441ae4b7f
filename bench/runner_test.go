package bench

import (
	"cmp"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The defaults make a quick check that the test bed works.
var (
	rowsFlag  = flag.String("rows", "^(first connect, TCP|killed server|round trip)", "run the scenarios whose names match this `pattern`")
	turnsFlag = flag.Int("turns", 1, "turns for each scenario, or 0 for its own number")
)

// scenario is something to measure. It gives a row for each of its figures and
// each variant of natscout.
type scenario struct {
	name     string
	figures  []figure
	variants []contender // beside natscout on its defaults
	turns    int
	// defaultTurns, if set, limits the turns of the peer on its defaults.
	defaultTurns int
	// overlap starts each trial without waiting for the last to end.
	overlap bool
	// cannotRun, if set, says why this machine is not up to the scenario.
	cannotRun string
	// start sets up what all trials share.
	start func(t *testing.T) trial
}

// trial gives one sample of each of a scenario's figures.
type trial func(t *testing.T, c contender, turn int) []float64

// overlapGap keeps one overlapping trial's set-up clear of the next one's.
const overlapGap = 150 * time.Millisecond

func TestTable(t *testing.T) {
	pattern, err := regexp.Compile("(?i)" + *rowsFlag)
	require.NoError(t, err, "-rows")
	require.GreaterOrEqual(t, *turnsFlag, 0, "-turns")
	var (
		names  []string
		chosen []scenario
	)
	for _, s := range slices.Concat(connectScenarios(), failoverScenarios(), restartScenarios(), jetStreamScenarios(), steadyScenarios(), relayScenarios(), leafScenarios()) {
		names = append(names, s.name)
		if pattern.MatchString(s.name) {
			chosen = append(chosen, s)
		}
	}
	require.NotEmpty(t, chosen, "%q matches none of %q", *rowsFlag, names)

	fmt.Println(header)
	for _, s := range chosen {
		if s.cannotRun != "" {
			fmt.Println(noteRow(s.name, "not run: "+s.cannotRun))
		} else if !t.Run(s.name, s.run) {
			fmt.Println(noteRow(s.name, "failed"))
		}
	}
}

// run measures the scenario and prints its rows.
func (s scenario) run(t *testing.T) {
	ours := append([]contender{natscout}, s.variants...)
	results := s.takeTurns(t, slices.Concat(ours, []contender{stock, tuned}))
	if t.Failed() {
		return
	}
	for i, c := range ours {
		name := s.name
		if i > 0 {
			name += ", with " + c.name
		}
		for j, f := range s.figures {
			fmt.Println(f.row(name, results[i][j], results[len(ours)][j], results[len(ours)+1][j]))
		}
	}
}

// takeTurns returns samples by contender, figure and turn. Each trial is a
// subtest, so what it starts ends with it.
func (s scenario) takeTurns(t *testing.T, field []contender) [][][]float64 {
	measure, turns := s.start(t), cmp.Or(*turnsFlag, s.turns)
	results := make([][][]float64, len(field))
	for i, c := range field {
		n := turns
		if c.name == stock.name && s.defaultTurns > 0 {
			n = min(n, s.defaultTurns)
		}
		for range s.figures {
			results[i] = append(results[i], make([]float64, n))
		}
	}

	var wg sync.WaitGroup
	defer wg.Wait()
	for turn := 0; turn < turns && !t.Failed(); turn++ {
		for _, i := range order(len(field), turn) {
			if turn >= len(results[i][0]) {
				continue
			}
			run := func() {
				t.Run(field[i].name, func(t *testing.T) {
					sample := measure(t, field[i], turn)
					require.Len(t, sample, len(s.figures))
					for j, v := range sample {
						results[i][j][turn] = v
					}
				})
			}
			if s.overlap {
				wg.Go(run)
				time.Sleep(overlapGap)
			} else {
				run()
			}
		}
	}
	return results
}

// order says who goes when in a turn. It rotates, and after each full rotation
// reverses, so that no contender keeps its place or its predecessor.
func order(n, turn int) []int {
	places := make([]int, n)
	for i := range places {
		places[i] = (i + turn) % n
	}
	if turn/n%2 == 1 {
		slices.Reverse(places)
	}
	return places
}
