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
	d := &daemon{app: a}
	defer d.close()
	opts := doctor.Options{Timeout: timeout, FromFile: true}

	if config.IsRelay(path) {
		relay, err := config.LoadRelay(path)
		if err != nil {
			return nil, err
		}
		return d.examineRelay(ctx, relay, opts)
	}
	leaf, err := config.LoadLeaf(path)
	if err != nil {
		return nil, err
	}
	return d.examineLeaf(ctx, leaf, opts)
}

func (d *daemon) examineRelay(ctx context.Context, c *config.Relay, opts doctor.Options) (*doctor.Report, error) {
	opts.Config, opts.Leaf = c.Config.Upstream, c.Config.Leaf
	opts.PassLogin = c.Config.PassLogin || c.Config.Token == ""
	if err := d.open(&opts.Config, c.Sources); err != nil {
		return nil, err
	}
	defer d.progress(doctorProgress)()
	return doctor.Examine(ctx, opts)
}

func (d *daemon) examineLeaf(ctx context.Context, c *config.Leaf, opts doctor.Options) (*doctor.Report, error) {
	for _, warning := range c.Warnings {
		d.warnf("%s", warning)
	}
	opts.Leaf, opts.Cluster = true, c.Options.Cluster.Name
	remotes := make([]doctor.RemoteOptions, len(c.Remotes))
	var err error
	for i, r := range c.Remotes {
		opts.Config = r.Upstream
		err = errors.Join(err, d.open(&opts.Config, r.Sources))
		remotes[i] = doctor.RemoteOptions{Options: opts, Account: cmp.Or(r.LocalAccount, server.DEFAULT_GLOBAL_ACCOUNT)}
	}
	if err != nil {
		return nil, err
	}
	defer d.progress(doctorProgress)()
	return doctor.ExamineRemotes(ctx, remotes)
}
