package consul

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/address"
	"github.com/natscout/natscout/internal/register"
)

const (
	checkName = "natscout registration"
	// reapAfter is how long Consul keeps an instance whose check is critical. It
	// is the least that Consul allows.
	reapAfter = time.Minute
)

// RegisterOption adjusts what [Register] writes.
type RegisterOption func(*store)

// RegisterTags gives the instance these tags.
func RegisterTags(tags ...string) RegisterOption {
	return func(st *store) { st.tags = append(st.tags, tags...) }
}

// Register keeps a server listed as an instance of service until ctx ends, and
// then removes it. It blocks meanwhile. The instance has a TTL check, and comes
// back by itself if it is changed or deregistered, or the agent forgets it.
//
// The client must always reach the same agent, and its token needs
// service:write. The default ID is made from service and the server's address.
// A later Register with the same ID takes the instance over; the earlier one
// then reports [discovery.StateUnknown], and leaves the instance alone for as
// long as the later one's check passes.
//
// A server that Consul cannot hold is refused at once with
// [discovery.ErrMisconfigured]. Otherwise the error is that of the removal;
// failures before then go to r.OnChange and are retried.
func Register(ctx context.Context, client *api.Client, service string, r discovery.Registration, opts ...RegisterOption) error {
	if err := checkTarget(client, service); err != nil {
		return misconfigured(err)
	}
	named := r.ID != ""
	r, err := register.Prepare(r)
	if err != nil {
		return err
	}
	if !named {
		r.ID = service + "-" + r.ID // an agent's services share one space of IDs
	}

	st := &store{agent: client.Agent(), service: service, id: r.ID, ttl: r.TTL, owner: "owner " + rand.Text()}
	for _, opt := range opts {
		if opt != nil {
			opt(st)
		}
	}
	longest := r.Server
	longest.Draining = true
	if _, err := st.instance(longest); err != nil {
		return misconfigured(fmt.Errorf("record for %s: %w", r.Server.Key(), err))
	}
	return register.Run(ctx, r, st)
}

// store is one instance on one agent.
type store struct {
	agent   *api.Agent
	service string
	id      string
	tags    []string
	ttl     time.Duration
	owner   string // in the check's notes, where it tells this Register from a successor

	written *api.AgentServiceRegistration // nil until the agent has accepted one
}

func (st *store) Keep(ctx context.Context, s discovery.Server) error {
	return call(ctx, func(ctx context.Context) error { return st.set(ctx, s, api.HealthPassing, "") })
}

// Withdraw keeps the cause to itself: all who can read the service would see it.
func (st *store) Withdraw(ctx context.Context, s discovery.Server, _ error) error {
	return call(ctx, func(ctx context.Context) error {
		return st.set(ctx, s, api.HealthCritical, "The server fails its health check.")
	})
}

func (st *store) Remove(ctx context.Context) error {
	return call(ctx, func(ctx context.Context) error {
		held, check, err := st.read(ctx)
		if err != nil || held == nil {
			return err
		}
		if check != nil && check.Notes != st.owner || check == nil && !matches(held, st.written) {
			return nil
		}
		if err := st.agent.ServiceDeregisterOpts(st.id, under(ctx)); !isNotFound(err) {
			return err
		}
		return nil
	})
}

// set makes the agent hold s, with its check in the given status.
func (st *store) set(ctx context.Context, s discovery.Server, status, output string) error {
	want, err := st.instance(s)
	if err != nil {
		return err
	}
	held, check, err := st.read(ctx)
	if err != nil {
		return err
	}

	ours := check != nil && check.Notes == st.owner
	if succeeded := check != nil && !ours && st.written != nil; succeeded {
		switch {
		case check.Status != api.HealthCritical:
			return fmt.Errorf("another registration has taken over the ID %q", st.id)
		case status == api.HealthCritical:
			return nil
		}
	}
	if !ours || !matches(held, want) {
		// Other checks are not replaced, as that would end a maintenance.
		want.Check.Status = status
		if err := st.agent.ServiceRegisterOpts(want, api.ServiceRegisterOpts{}.WithContext(ctx)); err != nil {
			return err
		}
	}
	st.written = want
	// Also after a write, since a check that existed keeps its old status.
	return st.agent.UpdateTTLOpts(st.checkID(), output, status, under(ctx))
}

// read returns the instance and its TTL check, each nil if the agent has none.
func (st *store) read(ctx context.Context) (*api.AgentService, *api.AgentCheck, error) {
	held, _, err := st.agent.Service(st.id, under(ctx))
	switch {
	case isNotFound(err):
		return nil, nil, nil
	case err != nil:
		return nil, nil, err
	}
	checks, err := st.agent.ChecksWithFilterOpts(fmt.Sprintf("Name == %q", checkName), under(ctx))
	return held, checks[st.checkID()], err
}

func (st *store) checkID() string { return "natscout:" + st.id }

// instance returns s as Consul holds it, or says why Consul cannot.
func (st *store) instance(s discovery.Server) (*api.AgentServiceRegistration, error) {
	addr, err := address.Parse(s.URL)
	switch {
	case err != nil:
		return nil, err
	case addr.Query != "":
		return nil, errors.New("a URL in Consul cannot have a query")
	case s.Weight > math.MaxUint16:
		return nil, fmt.Errorf("the weight is over Consul's limit of %d", math.MaxUint16)
	case !isSegment(st.id):
		return nil, fmt.Errorf("%q cannot be an ID", st.id)
	case slices.Contains(st.tags, ""):
		return nil, errors.New("consul.RegisterTags has an empty tag")
	}
	port, err := strconv.Atoi(addr.Port)
	if err != nil {
		return nil, err
	}
	meta, err := writeMeta(s, addr)
	if err != nil {
		return nil, err
	}
	return &api.AgentServiceRegistration{
		ID: st.id, Name: st.service, Tags: st.tags,
		Address: addr.Host, Port: port, Meta: meta, Weights: new(weights(s.Weight)),
		Check: &api.AgentServiceCheck{
			CheckID: st.checkID(), Name: checkName, Notes: st.owner,
			TTL: st.ttl.String(), DeregisterCriticalServiceAfter: reapAfter.String(),
		},
	}, nil
}

func matches(held *api.AgentService, want *api.AgentServiceRegistration) bool {
	return held != nil && want != nil &&
		held.Service == want.Name && held.Address == want.Address && held.Port == want.Port &&
		held.Weights == *want.Weights && slices.Equal(held.Tags, want.Tags) && maps.Equal(held.Meta, want.Meta)
}

func under(ctx context.Context) *api.QueryOptions { return new(api.QueryOptions).WithContext(ctx) }
