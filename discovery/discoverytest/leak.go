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

	for deadline := time.Now().Add(s.Timeout); ; time.Sleep(10 * time.Millisecond) {
		count, stack := commonestStack(label)
		if count < watches {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%d watches left %d goroutines behind:\n%s", watches, count, stack)
		}
	}
}

// commonestStack returns the stack that most of the labelled goroutines share.
func commonestStack(label string) (most int, stack string) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	_, groups, _ := strings.Cut(profile.String(), "\n")
	for group := range strings.SplitSeq(groups, "\n\n") {
		var count int
		if _, err := fmt.Sscanf(group, "%d @", &count); err == nil && count > most && strings.Contains(group, label) {
			most, stack = count, group
		}
	}
	return most, stack
}
