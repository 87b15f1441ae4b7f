package doctor

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/natscout/natscout/internal/text"
)

// RemoteOptions configure the examination of one remote of a leaf node.
type RemoteOptions struct {
	Options
	// Account is the local account that the remote links.
	Account string
}

// ExamineRemotes is [Examine] for all remotes of a leaf node at once. Their
// hubs are not compared, since two remotes may well lead to two clusters.
func ExamineRemotes(ctx context.Context, remotes []RemoteOptions) (*Report, error) {
	reports, errs := make([]*Report, len(remotes)), make([]error, len(remotes))
	var wg sync.WaitGroup
	for i, remote := range remotes {
		wg.Go(func() { reports[i], errs[i] = Examine(ctx, remote.Options) })
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}

	all := &Report{Sources: []Source{}, Servers: []Server{}, Findings: Findings{}}
	for i, r := range reports {
		number := i + 1
		all.Remotes = append(all.Remotes, Remote{Number: number, Account: text.Escape(remotes[i].Account), Verdict: r.Verdict})
		for _, s := range r.Sources {
			s.Remote = number
			all.Sources = append(all.Sources, s)
		}
		for _, s := range r.Servers {
			s.Remote = number
			all.Servers = append(all.Servers, s)
		}
		for _, f := range r.Findings {
			f.Remote = number
			all.Findings = append(all.Findings, f)
		}
	}
	all.Verdict = all.verdict()
	return all, nil
}

// Of returns the part of r that is about one of its remotes.
func (r *Report) Of(remote Remote) *Report {
	return &Report{
		Verdict:  remote.Verdict,
		Sources:  slices.DeleteFunc(slices.Clone(r.Sources), func(s Source) bool { return s.Remote != remote.Number }),
		Servers:  slices.DeleteFunc(slices.Clone(r.Servers), func(s Server) bool { return s.Remote != remote.Number }),
		Findings: slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Remote != remote.Number }),
	}
}
