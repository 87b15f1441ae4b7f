package consul

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/register"
)

// toServers turns an answer into servers: the passing ones and then those in
// warning, each in the order of node and ID.
func toServers(entries []*api.ServiceEntry, tagged string) (servers []discovery.Server, skipped []error) {
	total := len(entries)
	entries = slices.DeleteFunc(entries, isIncomplete)
	for range total - len(entries) {
		skipped = append(skipped, &discovery.RecordError{Place: "an instance", Err: errors.New("the answer is incomplete")})
	}
	slices.SortFunc(entries, func(a, b *api.ServiceEntry) int {
		return cmp.Or(strings.Compare(a.Node.Node, b.Node.Node), strings.Compare(a.Service.ID, b.Service.ID))
	})

	var passing, warning []discovery.Server
	for _, e := range entries {
		status := e.Checks.AggregatedStatus()
		if status != api.HealthPassing && status != api.HealthWarning {
			continue
		}
		s, err := toServer(e, status, tagged)
		switch {
		case err != nil:
			skipped = append(skipped, &discovery.RecordError{Place: e.Node.Node + "/" + e.Service.ID, Err: err})
		case status == api.HealthPassing:
			passing = append(passing, s)
		default:
			warning = append(warning, s)
		}
	}
	rankAfter(warning, passing)
	return append(passing, warning...), skipped
}

func isIncomplete(e *api.ServiceEntry) bool {
	return e == nil || e.Node == nil || e.Service == nil || slices.Contains(e.Checks, nil)
}

// Records returns each listed server with its node and ID, for [register.Records].
func (b *backend) Records(ctx context.Context) ([]register.Record, error) {
	entries, _, err := b.read(ctx)
	if err != nil {
		return nil, err
	}
	var records []register.Record
	for _, e := range entries {
		if servers, _ := toServers([]*api.ServiceEntry{e}, b.taggedAddress); len(servers) > 0 {
			records = append(records, register.Record{Server: servers[0], Registry: register.Consul, ID: e.Service.ID, Node: e.Node.Node})
		}
	}
	return records, nil
}

// rankAfter raises the priorities in later, all by the same amount, until they
// are past those in earlier.
func rankAfter(later, earlier []discovery.Server) {
	if len(later) == 0 || len(earlier) == 0 {
		return
	}
	byPriority := func(a, b discovery.Server) int { return cmp.Compare(a.Priority, b.Priority) }
	last, first := slices.MaxFunc(earlier, byPriority), slices.MinFunc(later, byPriority)
	shift := max(int64(last.Priority)-int64(first.Priority)+1, 0)
	for i := range later {
		later[i].Priority = int(min(int64(later[i].Priority)+shift, math.MaxInt))
	}
}

// toServer converts one instance.
func toServer(e *api.ServiceEntry, status, tagged string) (discovery.Server, error) {
	s, addr, err := readMeta(e.Service.Meta)
	if err != nil {
		return discovery.Server{}, err
	}
	addr.Host, addr.Port, err = endpoint(e, tagged)
	if err != nil {
		return discovery.Server{}, err
	}
	s.URL = addr.String()
	if i := slices.IndexFunc(e.Service.Tags, isMark); i >= 0 {
		s = register.Marked(s, strings.TrimPrefix(e.Service.Tags[i], tagPrefix))
	}
	s.Zone = cmp.Or(s.Zone, zone(e.Service.Locality), zone(e.Node.Locality))
	s.Weight = fromWeights(e.Service.Weights, status)

	// Writing and reading it as a record applies the checks that all records get.
	record, err := discovery.MarshalRecord(s)
	if err != nil {
		return discovery.Server{}, err
	}
	return discovery.ParseRecord(record)
}

// endpoint returns where an instance listens, without brackets. An
// empty port stands for the scheme's default.
func endpoint(e *api.ServiceEntry, tagged string) (host, port string, err error) {
	host, number := e.Service.Address, e.Service.Port
	for _, p := range e.Service.Ports {
		if p.Default {
			number = cmp.Or(number, p.Port)
		}
	}
	switch own := e.Service.TaggedAddresses[tagged]; {
	case tagged != "" && own.Address != "":
		host, number = own.Address, cmp.Or(own.Port, number)
	case e.Service.SocketPath != "":
		return "", "", errors.New("the instance listens on a Unix socket")
	case host == "" && tagged != "":
		host = e.Node.TaggedAddresses[tagged]
	}
	host = strings.TrimSpace(cmp.Or(host, e.Node.Address))

	if strings.ContainsAny(host, "/?#@") { // The error does not quote it, since it may hold credentials.
		return "", "", errors.New("the address must be a host name or an IP address, with nothing else")
	}
	if number != 0 {
		port = strconv.Itoa(number)
	}
	return strings.TrimSuffix(strings.TrimPrefix(host, "["), "]"), port, nil
}

func zone(l *api.Locality) string {
	if l == nil {
		return ""
	}
	return l.Zone
}

// fromWeights returns the weight of an instance that has the given status.
func fromWeights(w api.AgentWeights, status string) int {
	switch {
	case w == toWeights(0): // Consul fills these in when none are given.
		return 0
	case status == api.HealthWarning:
		return w.Warning
	}
	return w.Passing
}

// toWeights returns a server's weight as Consul holds it.
func toWeights(weight int) api.AgentWeights {
	return api.AgentWeights{Passing: max(weight, 1), Warning: max(weight, 1)}
}
