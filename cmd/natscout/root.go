package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/natscout/natscout/internal/text"
)

// app is what a command sees of the world outside. Data goes to stdout and
// diagnostics go to stderr.
type app struct {
	stdout, stderr io.Writer
	getenv         func(string) string
}

// newRootCommand returns the tree of commands. Each does its work in RunE,
// under cmd.Context(), which ends on SIGINT or SIGTERM. It returns its error
// and does not print it.
func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "natscout",
		Short: "Find NATS servers, and keep clients connected to them",
		Long: `Find NATS servers, and keep clients connected to them.

` + sourceHelp,
		Example: `  natscout list consul://127.0.0.1:8500/nats
  natscout doctor nats://n1.example.com nats://n2.example.com`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.AddCommand(
		newRelayCommand(a),
		newLeafCommand(a),
		newDoctorCommand(a),
		newListCommand(a),
		newWatchCommand(a),
		newRegisterCommand(a),
	)
	return root
}

// run runs one command line, and returns the exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := newRootCommand(a)
	root.SetArgs(args)
	for _, cmd := range root.Commands() {
		markFailures(cmd)
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}

	exit, ok := errors.AsType[*exitError](err)
	if !ok { // cobra refused the command line
		exit = &exitError{code: exitUsage, err: err}
	}
	if exit.err != nil {
		a.printError(err)
	}
	if exit.code == exitUsage {
		fmt.Fprintf(a.stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return exit.code
}

// markFailures gives exitFailure to the errors of cmd that have no code, which
// sets them apart from cobra's own.
func markFailures(cmd *cobra.Command) {
	run := cmd.RunE
	if run == nil {
		return
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if _, ok := errors.AsType[*exitError](err); ok || err == nil {
			return err
		}
		return withCode(exitFailure, err)
	}
}

// printError escapes err. Its later lines are indented, so that none can pass
// for a message of its own.
func (a *app) printError(err error) {
	prefix := a.style(a.stderr).paint(red, "natscout:") + " "
	for line := range strings.SplitSeq(err.Error(), "\n") {
		if line = strings.ReplaceAll(line, "\t", "  "); line != "" {
			fmt.Fprintln(a.stderr, prefix+text.Escape(line))
			prefix = "  "
		}
	}
}
