// Package procbed runs clusters of real nats-server processes on loopback, with JetStream,
// a system account and an application account. scripts/programs builds the servers.
package procbed

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/embedded/port"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/program"
)

// Version is the release series of a nats-server that scripts/programs builds.
type Version string

// The oldest series that the operator's commands work with, and the one in go.mod.
const (
	Oldest  Version = "2.10"
	Current Version = "2.15"
)

// Versions lists each [Version].
var Versions = []Version{Oldest, Current}

// The accounts of every cluster, and their logins. Only the application's has JetStream.
const (
	SystemAccount  = "SYS"
	SystemUser     = "sys"
	SystemPassword = "sys-secret"

	AppAccount  = "APP"
	AppUser     = "app"
	AppPassword = "app-secret"
)

// Config describes a cluster. The zero value is three servers of the current version.
type Config struct {
	Version Version
	Size    int
	// Extra, if set, returns more lines for the named server's file. It is called at each start.
	Extra func(name string) string
}

// Cluster is a set of servers named n1, n2 and so on. It ends with the test.
type Cluster struct {
	tb      testing.TB
	cfg     Config
	program string
	servers []*Server

	mu        sync.Mutex // guards restarted, and the ports and process of each server
	restarted []string
}

// Start starts a cluster, and waits until it is ready. It skips the test if the server
// is not installed.
func Start(tb testing.TB, cfg Config) *Cluster {
	tb.Helper()
	c := &Cluster{tb: tb, cfg: cfg, program: program.Find(tb, "nats-server-"+string(cmp.Or(cfg.Version, Current)))}
	for i := range cmp.Or(cfg.Size, 3) {
		c.servers = append(c.servers, &Server{
			cluster: c, name: fmt.Sprint("n", i+1), dir: tb.TempDir(), port: port.Reserve(tb), routePort: port.Reserve(tb),
		})
	}
	for _, s := range c.servers {
		s.Start()
	}
	c.AwaitReady()
	return c
}

// Servers returns the servers in the order of their names, running or not.
func (c *Cluster) Servers() []*Server { return slices.Clone(c.servers) }

// Server returns the server of that name, or nil.
func (c *Cluster) Server(name string) *Server {
	for _, s := range c.servers {
		if s.name == name {
			return s
		}
	}
	return nil
}

// URLs returns the present URL of each server, with no login.
func (c *Cluster) URLs() []string {
	var urls []string
	for _, s := range c.servers {
		urls = append(urls, s.URL())
	}
	return urls
}

// URL returns [Cluster.URLs] as one list.
func (c *Cluster) URL() string { return strings.Join(c.URLs(), ",") }

// SystemLogin logs in to the system account.
func SystemLogin() nats.Option { return nats.UserInfo(SystemUser, SystemPassword) }

// AppLogin logs in to the application's account.
func AppLogin() nats.Option { return nats.UserInfo(AppUser, AppPassword) }

// Connect returns a connection of plain nats.go, which ends with the test.
func (c *Cluster) Connect(opts ...nats.Option) *nats.Conn {
	c.tb.Helper()
	nc, err := nats.Connect(c.URL(), append([]nats.Option{nats.Timeout(testbed.Patience)}, opts...)...)
	require.NoError(c.tb, err)
	c.tb.Cleanup(nc.Close)
	return nc
}

// AwaitReady waits until the meta leader has every running server as a current peer, and
// returns the leader. It may not have each peer's statistics yet, without which it places no
// replica there, so repeat a request for a stream that fails.
func (c *Cluster) AwaitReady() *Server {
	c.tb.Helper()
	nc := c.Connect(SystemLogin())
	defer nc.Close()
	var leader *Server
	testbed.Eventually(c.tb, func() bool {
		leader = c.readyLeader(nc)
		return leader != nil
	}, "the cluster has no meta leader with current peers")
	return leader
}

// readyLeader returns the meta leader if each running server is its current peer, and otherwise nil.
func (c *Cluster) readyLeader(nc *nats.Conn) *Server {
	// Only the leader answers, so the timeout is also the pause between questions.
	reply, err := nc.Request("$SYS.REQ.SERVER.PING.JSZ", []byte(`{"leader_only":true}`), 250*time.Millisecond)
	if err != nil {
		return nil
	}
	var jsz struct {
		Data struct {
			Meta struct {
				Leader   string
				Replicas []struct {
					Name             string
					Current, Offline bool
				}
			} `json:"meta_cluster"`
		}
	}
	require.NoError(c.tb, json.Unmarshal(reply.Data, &jsz))
	ready := map[string]bool{jsz.Data.Meta.Leader: true}
	for _, peer := range jsz.Data.Meta.Replicas {
		ready[peer.Name] = peer.Current && !peer.Offline
	}
	if slices.ContainsFunc(c.servers, func(s *Server) bool { return s.Running() && !ready[s.name] }) {
		return nil
	}
	return c.Server(jsz.Data.Meta.Leader)
}
