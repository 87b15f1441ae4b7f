package consul

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/natscout/natscout/internal/text"
)

// tagPrefix and a server's ID mark an instance as draining. The mark is a tag because an agent
// overwrites every other change that is made to its instance in the catalog.
const tagPrefix = "natscout-draining-"

func isMark(tag string) bool { return strings.HasPrefix(tag, tagPrefix) }

func isMarked(s *api.AgentService) bool { return slices.ContainsFunc(s.Tags, isMark) }

func withoutMark(tags []string) []string { return slices.DeleteFunc(slices.Clone(tags), isMark) }

// setMark changes s. The mark includes the meta key, for clients that do not know the tag.
func setMark(s *api.AgentService, serverID string) {
	meta := map[string]string{}
	for key, value := range s.Meta {
		if !strings.EqualFold(key, keyDraining) {
			meta[key] = value
		}
	}
	s.Tags, s.Meta = withoutMark(s.Tags), meta
	if serverID != "" {
		s.Tags, s.Meta[keyDraining] = append(s.Tags, tagPrefix+serverID), "true"
	}
}

// SetMark marks the instances of one server or takes that back, for register.SetMark.
// It includes those that are critical, which would otherwise come back with the mark.
func (b *backend) SetMark(ctx context.Context, serverKey, serverID string) (found bool, err error) {
	entries, _, err := b.read(ctx)
	if err != nil {
		return false, err
	}
	for _, e := range slices.DeleteFunc(entries, isIncomplete) {
		s, err := toServer(e, api.HealthPassing, b.taggedAddress)
		if err != nil || s.Key() != serverKey {
			continue
		}
		found = found || serverID != "" || isMarked(e.Service)
		if !isMarked(e.Service) && (serverID == "" || s.Draining) {
			continue
		}
		if err := b.writeMark(ctx, e, serverID); err != nil {
			return true, fmt.Errorf("write the instance %s: %w", text.Excerpt(e.Node.Node+"/"+e.Service.ID), err)
		}
	}
	return found, nil
}

// writeMark writes to the catalog if the mark will last there, and otherwise to the agent.
// Neither write touches the instance's checks.
func (b *backend) writeMark(ctx context.Context, e *api.ServiceEntry, serverID string) error {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	setMark(e.Service, serverID)
	hasAgent := slices.ContainsFunc(e.Checks, func(c *api.HealthCheck) bool { return c.CheckID == "serfHealth" })
	if hasAgent && !e.Service.EnableTagOverride {
		return b.writeToAgent(ctx, e)
	}
	return withSafeErrors(ctx, func(ctx context.Context) error {
		_, err := b.client.Catalog().Register(&api.CatalogRegistration{
			Node: e.Node.Node, SkipNodeUpdate: true, Datacenter: e.Node.Datacenter, Partition: e.Node.Partition, Service: e.Service,
		}, new(api.WriteOptions).WithContext(ctx))
		return err
	})
}

var errOtherAgent = errors.New("another agent holds it, and would undo the change: " +
	"name that agent in the source, or register the instance with enable_tag_override")

func (b *backend) writeToAgent(ctx context.Context, e *api.ServiceEntry) error {
	var self struct {
		Config struct{ NodeName, Datacenter string }
	}
	err := withSafeErrors(ctx, func(ctx context.Context) error {
		_, err := b.client.Raw().Query("/v1/agent/self", &self, queryOptions(ctx)) // Agent.Self takes no context.
		return err
	})
	if err != nil {
		return err
	}
	if self.Config.NodeName != e.Node.Node || self.Config.Datacenter != e.Node.Datacenter {
		return errOtherAgent
	}
	s := e.Service
	return withSafeErrors(ctx, func(ctx context.Context) error {
		return b.client.Agent().ServiceRegisterOpts(&api.AgentServiceRegistration{
			ID: s.ID, Name: s.Service, Tags: s.Tags, Meta: s.Meta, Weights: &s.Weights,
			Address: s.Address, Port: s.Port, Ports: s.Ports, TaggedAddresses: s.TaggedAddresses,
			Connect: s.Connect, Namespace: s.Namespace, Partition: s.Partition, Locality: s.Locality,
		}, api.ServiceRegisterOpts{}.WithContext(ctx))
	})
}
