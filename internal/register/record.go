package register

import (
	"context"

	"github.com/natscout/natscout/discovery"
)

// The kinds of registry.
const (
	Consul = "consul"
	Etcd   = "etcd"
)

// Record says under which name a registry lists a server.
type Record struct {
	Server   discovery.Server
	Registry string // Consul or Etcd
	ID       string // a Consul service ID, or an etcd key
	Node     string // the Consul node, within which a service ID is unique
}

// Records reads the registry behind b once, and returns the record of each
// server that b lists. It returns none for a backend that is no registry.
func Records(ctx context.Context, b discovery.Backend) ([]Record, error) {
	switch b := b.(type) {
	case interface {
		Records(context.Context) ([]Record, error)
	}:
		return b.Records(ctx)
	case interface{ Unwrap() discovery.Backend }:
		return Records(ctx, b.Unwrap())
	}
	return nil, nil
}
