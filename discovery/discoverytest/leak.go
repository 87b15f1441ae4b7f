package discoverytest

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime/pprof"
	"strings"
	"time"
)

// noLeak looks for goroutines that grow in number with the watches. A few may
// stay, such as those of a client's connection pool. Goroutines inherit profile
// labels, which tells the backend's apart from those of other tests.
func (s Subject) noLeak(ctx context.Context) error {
	const watches = 8
	b, label := s.prepare(), rand.Text()
	var err error
	pprof.Do(ctx, pprof.Labels("discoverytest", label), func(ctx context.Context) {
		for i := 0; i < watches && err == nil; i++ {
			err = s.during(ctx, b, initial(), nil)
		}
	})
	if err != nil {
		return err
	}

	for deadline := time.Now().Add(s.Timeout); ; {
		time.Sleep(10 * time.Millisecond) // a goroutine that has yet to run shows another stack
		count, stack := commonestGoroutine(label)
		if count < watches {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%d watches left %d goroutines behind:\n%s", watches, count, stack)
		}
	}
}

// commonestGoroutine counts the labelled goroutines by the function that they
// began in, since they may be anywhere within it. It returns the highest count,
// and the stack of one of those.
func commonestGoroutine(label string) (most int, stack string) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	_, groups, _ := strings.Cut(profile.String(), "\n")
	counts := map[string]int{}
	for group := range strings.SplitSeq(groups, "\n\n") {
		var count int
		if _, err := fmt.Sscanf(group, "%d @", &count); err != nil || !strings.Contains(group, label) {
			continue
		}
		began := outermost(group)
		if counts[began] += count; counts[began] > most {
			most, stack = counts[began], group
		}
	}
	return most, stack
}

// outermost returns the function at the bottom of a stack, above the Go method
// of a WaitGroup or an errgroup. A frame reads "# 0x4a1b2c name+0x2c file:line".
func outermost(stack string) (name string) {
	for line := range strings.Lines(stack) {
		if f := strings.Fields(line); len(f) > 2 && strings.Contains(f[2], "+0x") && !strings.Contains(f[2], "Group).Go.") {
			name, _, _ = strings.Cut(f[2], "+0x")
		}
	}
	return name
}
