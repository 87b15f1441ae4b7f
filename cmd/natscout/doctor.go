package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/doctor"
)

// doctorTimeout leaves each stage the 2s that a client gives it.
const doctorTimeout = 10 * time.Second

func newDoctorCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [flags] [SOURCE...]",
		Short: "Try every server as a client would, and explain what fails",
		Long: `Try every listed and gossiped server as a client would. Show how far each
attempt got and, for a failure, the cause and the likely fix.

The exit code is 0 if all is good, 1 if there is a failure or a warning, 2 for
a wrong command line, and 3 if no server accepted the connection.

` + sourceHelp,
		Example: `  natscout doctor nats://n1.example.com
  natscout doctor --creds app.creds --tlsca ca.pem consul://127.0.0.1:8500/nats
  natscout doctor --leaf --creds edge.creds nats://hub.example.com:7422
  natscout doctor --json | jq '.servers[] | select(.status != "ok")'`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the report as JSON")
	asLeaf := cmd.Flags().Bool("leaf", false, "the servers are hubs: log in as a leaf node")
	connect := a.addConnectFlags(cmd)
	getTimeout := a.addTimeout(cmd, doctorTimeout, "limit for the whole run")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		timeout, err := getTimeout()
		if err != nil {
			return err
		}
		settings, err := connect.settings()
		if err != nil {
			return err
		}
		sources, err := a.openSources(args)
		if err != nil {
			return err
		}
		defer sources.close()

		stop := a.progress("Asking the sources and trying the servers")
		report, err := doctor.Examine(cmd.Context(), doctor.Options{
			Config:  failover.Config{Backends: sources.backends(), Defaults: settings},
			Timeout: timeout,
			Leaf:    *asLeaf,
		})
		stop()
		switch {
		case cmd.Context().Err() != nil:
			return errors.New("interrupted")
		case err != nil:
			return withCode(exitUsage, err)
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
