package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/natscout/natscout/cmd/natscout/internal/cluster"
	"github.com/natscout/natscout/cmd/natscout/internal/natscontext"
	"github.com/natscout/natscout/cmd/natscout/internal/roll"
	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/register"
)

const accountUsersVariable = "NATSCOUT_ACCOUNT_USERS"

// drainFlags are the flags that drain and roll share.
type drainFlags struct {
	app  *app
	open openSystem

	operator               roll.Operator
	rate                   int
	users, creds, contexts []string
	json                   bool
}

// addDrainFlags adds the flags to cmd. Call operate in RunE.
func (a *app) addDrainFlags(cmd *cobra.Command, timeoutUsage string) *drainFlags {
	d, f := &drainFlags{app: a, open: a.addSystemFlags(cmd)}, cmd.Flags()
	f.BoolVar(&d.operator.Accept.Evacuation, "evacuate", false, "move one-replica streams and consumers away")
	f.BoolVar(&d.operator.Accept.Downtime, "allow-downtime", false, "let one- and two-replica streams pause")
	f.BoolVar(&d.operator.Kick, "kick", false, "close the clients that do not move")
	f.IntVar(&d.rate, "rate", 200, "most moves in a second")
	// NATS_TIMEOUT is meant for one request, and would be far too short.
	f.DurationVar(&d.operator.Timeout, "timeout", 5*time.Minute, timeoutUsage)
	f.StringArrayVar(&d.creds, "account-creds", nil, "creds or nkey `file` of an account whose\nleaderships to hand over; may be repeated")
	f.StringArrayVar(&d.users, "account-user", nil, "such a `login`, as user:password\n($"+accountUsersVariable+", one a line)")
	f.StringArrayVar(&d.contexts, "account-context", nil, "such a login, from the context `name`")
	f.BoolVar(&d.json, "json", false, "print each event as a line of JSON")
	_ = cmd.MarkFlagFilename("account-creds") // It fails only for an unknown flag.
	return d
}

// operate logs in at the sources, and runs work with its events shown.
func (d *drainFlags) operate(ctx context.Context, sources []string, work func(context.Context, *roll.Operator) error) error {
	// A hangup stops the work as Ctrl-C does, except under nohup.
	if !signal.Ignored(syscall.SIGHUP) {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	// A pipe whose reader has gone must not end the process in the middle of a restart. The
	// signal is caught, since the restart command would inherit one that is ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	o := d.operator
	switch {
	case o.Timeout <= 0:
		return usagef("--timeout must be more than 0")
	case d.rate <= 0:
		return usagef("--rate must be more than 0")
	}
	var err error
	o.Logins, err = d.logins()
	if err != nil {
		return err
	}
	// A step needs the time to learn that a server is silent.
	system, err := d.open(ctx, sources, min(defaultTimeout, o.Timeout/2))
	if err != nil {
		return err
	}
	defer system.close()

	out := &eventPrinter{app: d.app, json: d.json, lastLine: time.Now()}
	o.System, o.Report, o.Rate = system.Client, out.print, rate.NewLimiter(rate.Limit(d.rate), 1)
	o.Mark = func(ctx context.Context, s cluster.Server, draining bool) (bool, error) {
		if !draining {
			s.ID = ""
		}
		return setMark(ctx, system.config.Backends, s)
	}
	err = work(ctx, &o)
	out.finish(err)
	return err
}

// setMark calls [register.SetMark] with s's ID, for each of its records in every registry.
func setMark(ctx context.Context, backends []discovery.Backend, s cluster.Server) (held bool, err error) {
	if s.Record.URL == "" {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	for _, b := range backends {
		for _, record := range append([]discovery.Server{s.Record}, s.OtherRecords...) {
			found, failure := register.SetMark(ctx, b, record, s.ID)
			held, err = held || found, errors.Join(err, failure)
		}
	}
	return held, err
}

// logins returns the logins to other accounts, or a usage error.
func (d *drainFlags) logins() ([]roll.Login, error) {
	users, from := d.users, "--account-user"
	if len(users) == 0 {
		from = accountUsersVariable
		users = strings.FieldsFunc(d.app.getenv(from), func(r rune) bool { return r == '\n' || r == '\r' })
	}
	var logins []roll.Login
	for i, entry := range users {
		// Neither part is shown, since a mistake could put the password in either.
		label := fmt.Sprintf("login %d of %s", i+1, from)
		user, password, _ := strings.Cut(entry, ":")
		if user == "" || password == "" {
			return nil, usagef("%s must have the form user:password", label)
		}
		logins = append(logins, roll.Login{Label: label, Login: discovery.Login{User: user, Password: password}})
	}
	for _, path := range d.creds {
		if err := checkCredsFile(path); err != nil {
			return nil, usagef("--account-creds must name a file: %w", err)
		}
		logins = append(logins, roll.Login{Label: "the login in " + path, Login: discovery.Login{CredsFile: path}})
	}
	for _, name := range d.contexts {
		c, err := natscontext.Load(name, d.app.getenv)
		if err != nil {
			return nil, usagef("--account-context: %w", err)
		}
		login, err := c.Login("")
		if err != nil {
			return nil, usagef("--account-context: %w", err)
		}
		if login == nil {
			return nil, usagef("--account-context: %s has no login", c)
		}
		logins = append(logins, roll.Login{Label: "the login in " + c.String(), Login: *login})
	}
	return logins, nil
}
