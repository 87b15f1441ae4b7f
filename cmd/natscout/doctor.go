package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/natscout/natscout/cmd/natscout/internal/doctor"
	"github.com/natscout/natscout/failover"
)

const doctorProgress = "Asking the sources and trying the servers"

func newDoctorCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [flags] [SOURCE... | --config FILE]",
		Short: "Try every server as a client would, and explain what fails",
		Long: `Try every listed and gossiped server as a client would. Show how far each
attempt got and, for a failure, the cause and the likely fix. Ask the servers of
a cluster whether they reach each other.

With --config, the sources, profiles, TLS, logins and health checks are those of
a relay's or a leaf node's file. That daemon may be running: it is not
disturbed. Without the file, the flags also serve a server that names a profile.

List all servers of a cluster, since one that is cut off stops announcing the
others. Two separate clusters with one name look like a split one. Different
cluster names cause a warning even if gateways join them, and so does a
certificate that expires within 14 days.

With --leaf, give a leaf node's login and write out each port. A hub sees a
brief leaf node whose name begins with natscout-doctor-.

The sources have half of --timeout, and each stage of an attempt has a fifth.
No login is sent to the wrong kind of port, and no secret is shown.

The exit code is 0 if all is good, 1 if there is a failure or a warning, 2 for
a wrong command line, and 3 if no server accepted the connection.

` + sourceHelp,
		Example: `  natscout doctor nats://n1.example.com
  natscout doctor --creds app.creds --tlsca ca.pem consul://127.0.0.1:8500/nats
  natscout doctor --leaf --creds edge.creds nats://hub.example.com:7422
  natscout doctor --config leaf.conf
  natscout doctor --json | jq '.servers[] | select(.status != "ok")'`,
	}
	f := cmd.Flags()
	asLeaf := f.Bool("leaf", false, "the servers are hubs: log in as a leaf node")
	var cfg failover.Config
	addAllowNoTLS(cmd, &cfg.AllowNoTLS)
	connect := a.addConnectFlags(cmd)
	connect.addInboxFlag(cmd)
	var file string
	conflictingFlag := addConfigFlag(cmd, &file, "try a relay's or a leaf node's `file`")
	asJSON := f.Bool("json", false, "print the report as JSON")
	getTimeout := a.addTimeout(cmd, doctor.DefaultTimeout, "limit for the whole run")

	examine := func(args []string, timeout time.Duration) (*doctor.Report, error) {
		if !f.Changed("config") {
			return a.examineSources(cmd.Context(), args, connect, doctor.Options{Config: cfg, Timeout: timeout, Leaf: *asLeaf})
		}
		if file == "" || len(args) > 0 {
			return nil, usagef("give either sources, or a file with --config")
		}
		if name := conflictingFlag(); name != "" {
			return nil, usagef("--%s does not go with --config: the file decides that", name)
		}
		return a.examineFile(cmd.Context(), file, timeout)
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		timeout, err := getTimeout()
		if err != nil {
			return err
		}
		report, err := examine(args, timeout)
		switch {
		case cmd.Context().Err() != nil:
			return errors.New("interrupted")
		case err != nil:
			return err
		case *asJSON:
			err = a.printJSON(report)
		default:
			err = writeReport(a.stdout, a.style(a.stdout), report)
		}
		if err != nil {
			return err
		}

		switch report.Verdict {
		case doctor.Unreachable:
			return withCode(exitUnreachable, nil)
		case doctor.Degraded:
			return withCode(exitFailure, nil)
		}
		return nil
	}
	return cmd
}

// examineSources tries the sources of the command line, with its flags.
func (a *app) examineSources(ctx context.Context, args []string, connect *connectFlags, opts doctor.Options) (*doctor.Report, error) {
	settings, err := connect.settings(args)
	if err != nil {
		return nil, err
	}
	opts.InboxPrefix, err = connect.inboxPrefix(args)
	if err != nil {
		return nil, err
	}
	sources, err := a.openSources(args)
	if err != nil {
		return nil, err
	}
	defer sources.close()

	opts.Config.Backends, opts.Config.Defaults = sources.backends(), settings
	defer a.progress(doctorProgress)()
	report, err := doctor.Examine(ctx, opts)
	if err != nil {
		return nil, withCode(exitUsage, err)
	}
	return report, nil
}
