package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/cmd/natscout/internal/config"
	"github.com/natscout/natscout/cmd/natscout/internal/doctor"
)

// examineFile tries what a relay or a leaf node would connect to with the file
// at path. It listens on no port, so that daemon may be running.
func (a *app) examineFile(ctx context.Context, path string, timeout time.Duration) (*doctor.Report, error) {
	opts := doctor.Options{Timeout: timeout, FromFile: true}

	if config.IsRelay(path) {
		relay, err := config.LoadRelay(path)
		if err != nil {
			return nil, err
		}
		return a.examineRelay(ctx, relay, opts)
	}
	leaf, err := config.LoadLeaf(path)
	if err != nil {
		return nil, err
	}
	return a.examineLeaf(ctx, leaf, opts)
}

func (a *app) examineRelay(ctx context.Context, c *config.Relay, opts doctor.Options) (*doctor.Report, error) {
	opts.Config, opts.Leaf = c.Config.Upstream, c.Config.Leaf
	opts.PassLogin = c.Config.PassLogin || c.Config.Token == ""
	opened, err := a.addFileSources(&opts.Config, c.Sources)
	if err != nil {
		return nil, err
	}
	defer opened.close()
	defer a.progress(doctorProgress)()
	return doctor.Examine(ctx, opts)
}

func (a *app) examineLeaf(ctx context.Context, c *config.Leaf, opts doctor.Options) (*doctor.Report, error) {
	for _, warning := range c.Warnings {
		a.warnf("%s", warning)
	}
	opts.Leaf, opts.Cluster = true, c.Options.Cluster.Name
	remotes := make([]doctor.RemoteOptions, len(c.Remotes))
	var errs []error
	for i, r := range c.Remotes {
		opts.Config = r.Upstream
		opened, err := a.addFileSources(&opts.Config, r.Sources)
		defer opened.close()
		errs = append(errs, err)
		remotes[i] = doctor.RemoteOptions{Options: opts, Account: cmp.Or(r.LocalAccount, server.DEFAULT_GLOBAL_ACCOUNT)}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	defer a.progress(doctorProgress)()
	return doctor.ExamineRemotes(ctx, remotes)
}
