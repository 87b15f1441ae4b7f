package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/cmd/natscout/internal/roll"
)

// stopTime is how long a restart command gets to end after it has been told to.
const stopTime = 5 * time.Second

func newRollCommand(a *app) *cobra.Command {
	var cfg roll.Config
	var restart, since string
	cmd := &cobra.Command{
		Use:   "roll --restart COMMAND [SOURCE...]",
		Short: "Restart a cluster, one server at a time",
		Long: `Restart a cluster, one server at a time and the meta leader last. Log in to the
system account.

For each server it checks that the server may go, drains it, runs COMMAND, and
waits until the server is back and all its replicas are current. At the end it
evens out natscout's clients. Any failure stops it before the next server.

COMMAND is run by sh, without a terminal, and may return before the server has
stopped. It gets $NATSCOUT_SERVER_NAME and $NATSCOUT_SERVER_URL: put them in
double quotes. The URL is empty if no known address is that server's own.

--evacuate and --allow-downtime are explained in "natscout drain --help".

` + sourceHelp,
		Example: `  natscout roll --dry-run --creds sys.creds nats://n1.example.com
  natscout roll --creds sys.creds nats://n1.example.com --restart \
    'ssh -- "$NATSCOUT_SERVER_NAME" sudo systemctl restart nats-server'`,
	}
	flags := a.addDrainFlags(cmd, "how long each step may take")
	f := cmd.Flags()
	f.StringVar(&restart, "restart", "", "shell `command` that restarts one server")
	f.StringVar(&since, "since", "", "skip the servers that have started since\nthis `time` (RFC 3339) or duration")
	f.BoolVar(&cfg.DryRun, "dry-run", false, "print the plan, and change nothing")
	f.BoolVar(&cfg.NoEven, "no-even", false, "do not even out the clients at the end")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if strings.TrimSpace(restart) == "" && !cfg.DryRun {
			return usagef("give the command that restarts a server with --restart, or use --dry-run")
		}
		var err error
		cfg.Since, err = parseSince(since, time.Now())
		if err != nil {
			return err
		}
		cfg.Restart = func(ctx context.Context, s cluster.Server) error { return a.runRestart(ctx, restart, s) }
		return flags.operate(cmd.Context(), args, func(ctx context.Context, o *roll.Operator) error { return withWayOn(o.Roll(ctx, cfg)) })
	}
	return cmd
}

// parseSince returns the zero time for an empty flag.
func parseSince(flag string, now time.Time) (time.Time, error) {
	if flag == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(flag); err == nil && ago > 0 {
		return now.Add(-ago), nil
	}
	at, err := time.Parse(time.RFC3339, flag)
	if err != nil {
		return at, usagef("--since: %q is neither a time such as 2027-01-31T09:00:00Z nor a duration such as 30m", flag)
	}
	return at, nil
}

// withWayOn adds to the error of a roll that has begun how far it has come, and how to go on.
func withWayOn(err error) error {
	stopped, ok := errors.AsType[*roll.StoppedError](err)
	if !ok {
		return err
	}
	return fmt.Errorf("%w\nThe roll has stopped. Done: %s. Not done: %s.\nTo go on, run the same command with --since %s", err,
		cmp.Or(strings.Join(stopped.Done, ", "), "none"), cmp.Or(strings.Join(stopped.Left, ", "), "none"),
		stopped.Since.UTC().Format(time.RFC3339Nano))
}

// runRestart runs the user's command as it was given. What a server says of itself reaches
// it only through the environment, where no shell takes it for code.
func (a *app) runRestart(ctx context.Context, command string, s cluster.Server) error {
	cmd := exec.CommandContext(ctx, "sh", "-c", command) //nolint:gosec // To run the user's command is the point.
	cmd.Env = append(os.Environ(), "NATSCOUT_SERVER_NAME="+s.Name, "NATSCOUT_SERVER_URL="+s.URL)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = a.stderr, a.stderr, stopTime
	isolate(cmd)
	return cmd.Run()
}
