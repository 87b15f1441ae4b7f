package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

// statusEvery is the pause between two readings of status --watch.
const statusEvery = 2 * time.Second

func newStatusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [flags] [SOURCE...]",
		Short: "Show each server's state, and whether it may be restarted now",
		Long: `Show each server's clients, leaders and replicas, and say whether it may be
restarted now. It needs a user of the system account, and changes nothing.

MOVABLE counts the clients that natscout will move. LEADS and BEHIND count
streams, consumers and the meta group. ZONE comes from the record, or from a
server tag such as az:z1. A stream is not shown while all its servers are away.
An away server can have two rows if the sources list only some servers.

` + sourceHelp + `

The exit code is 0 if any one server may go, 1 if some may not, 2 for wrong
usage, and 3 if no server can be reached. With --for, only that server counts.`,
		Example: `  natscout status --creds sys.creds nats://n1.example.com
  natscout status --creds sys.creds --for n2 && systemctl restart nats-server`,
	}
	f := cmd.Flags()
	only := f.String("for", "", "the exit code is for the server of this `name`")
	watch := f.Bool("watch", false, "read again every 2s, until interrupted")
	asJSON := f.Bool("json", false, "print the state as JSON")
	cmd.MarkFlagsMutuallyExclusive("for", "watch")
	open := a.addSystemFlags(cmd)
	getTimeout := a.addTimeout(cmd, defaultTimeout, "how long to wait for each answer")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		timeout, err := getTimeout()
		if err != nil {
			return err
		}
		if f.Changed("for") && *only == "" {
			return usagef("--for needs a server's name")
		}
		login, err := open(cmd.Context(), args, timeout)
		if err != nil {
			return err
		}
		defer login.close()
		if *watch {
			return a.watchStatus(cmd.Context(), login, *asJSON)
		}

		stop := a.progress("Asking the servers")
		report, err := readStatusReport(cmd.Context(), login)
		stop()
		switch {
		case cmd.Context().Err() != nil:
			return errors.New("interrupted")
		case err != nil:
			return withCode(exitUnreachable, err)
		case *asJSON:
			err = a.printJSON(report)
		default:
			err = writeStatus(a.stdout, a.style(a.stdout), report)
		}
		if err != nil {
			return err
		}
		return report.failure(*only)
	}
	return cmd
}

// failure returns nil if the named server may go or, without a name, if each may.
func (r statusReport) failure(name string) error {
	safe := r.Safe
	if name != "" {
		i := slices.IndexFunc(r.Servers, func(s serverStatus) bool { return s.Name == name })
		if i < 0 {
			return fmt.Errorf(`no server is called "%s"`, text.Excerpt(address.Redact(name)))
		}
		safe = r.Servers[i].Verdict.Safe
	}
	if !safe {
		return withCode(exitFailure, nil)
	}
	return nil
}

// watchStatus prints reports until ctx ends. It outlasts a time when no server answers.
func (a *app) watchStatus(ctx context.Context, login *systemLogin, asJSON bool) error {
	const clearScreen = "\x1b[H\x1b[2J"
	for {
		report, err := readStatusReport(ctx, login)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // An interrupt is the normal end of a watch.
		}
		if err != nil {
			report = statusReport{Time: time.Now().UTC(), Servers: []serverStatus{}, Warnings: []string{err.Error()}}
		}
		if asJSON {
			err = a.printJSONLine(report)
		} else {
			s, before := a.style(a.stdout), "\n"
			if s.terminal {
				before = clearScreen
			}
			fmt.Fprintln(a.stdout, before+s.paint(faint, report.Time.Local().Format(time.RFC3339)))
			err = writeStatus(a.stdout, s, report)
		}
		if err != nil {
			return err
		}
		select {
		case <-time.After(statusEvery):
		case <-ctx.Done():
			return nil
		}
	}
}
