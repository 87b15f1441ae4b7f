package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/natscout/natscout/cmd/natscout/internal/roll"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/text"
)

func newDrainCommand(a *app) *cobra.Command {
	var force, cancel bool
	cmd := &cobra.Command{
		Use:   "drain SERVER [SOURCE...]",
		Short: "Move the clients and the leaderships off a server",
		Long: `Move the clients and the leaderships off a server, and leave it running. SERVER
is its name, host:port or URL. Log in to the system account.

It refuses if stopping that server would lose a quorum or take a stream offline.
Otherwise it marks the server as draining in etcd or Consul, tells its clients
to move, and hands over its leaderships. It can be run again.

--evacuate moves each one-replica stream for good, to another cluster if its own
has no room. From nats-server 2.15, with the account's login, it also moves the
one-replica consumers of other streams. --allow-downtime lets them pause
instead, but a one-replica stream in memory loses its messages in a restart.

` + sourceHelp,
		Example: `  natscout drain n2 --creds sys.creds nats://n1.example.com
  natscout drain n2 --cancel consul://127.0.0.1:8500/nats`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the server to drain")
			}
			return nil
		},
	}
	flags := a.addDrainFlags(cmd, "how long the drain may take")
	cmd.Flags().BoolVar(&force, "force", false, "drain a server that is not safe to stop")
	cmd.Flags().BoolVar(&cancel, "cancel", false, "take back the mark of an earlier drain")
	for _, name := range []string{"force", "evacuate", "allow-downtime", "kick"} {
		cmd.MarkFlagsMutuallyExclusive("cancel", name)
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return flags.operate(cmd.Context(), args[1:], func(ctx context.Context, o *roll.Operator) error {
			var err error
			if cancel {
				err = o.Cancel(ctx, args[0])
			} else {
				err = o.Drain(ctx, args[0], force)
			}
			if errors.Is(err, roll.ErrUnknownServer) {
				return withCode(exitUsage, fmt.Errorf(`"%s": %w`, text.Excerpt(address.Redact(args[0])), err))
			}
			return err
		})
	}
	return cmd
}
