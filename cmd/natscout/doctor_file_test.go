package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/cmd/natscout/internal/doctor"
	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/consulbed"
	"github.com/natscout/natscout/internal/testbed/etcdbed"
)

// runDoctor returns the report, and its text with each run of spaces and line ends as one space.
func runDoctor(t *testing.T, code int, args ...string) (report doctor.Report, prose string) {
	t.Helper()
	asText, asJSON := run(t, append([]string{"doctor"}, args...)...), run(t, append([]string{"doctor", "--json"}, args...)...)
	for _, r := range []result{asText, asJSON} {
		require.Equal(t, code, r.code, r.stdout+r.stderr)
		assert.NotContains(t, r.stdout+r.stderr, "s3cret")
	}
	t.Log(asText.stdout)
	require.NoError(t, json.Unmarshal([]byte(asJSON.stdout), &report))
	return report, strings.Join(strings.Fields(asText.stdout), " ")
}

func TestDoctorNamesStaleRecords(t *testing.T) {
	dead, consul, etcd := testbed.StartServer(t), consulbed.Start(t), etcdbed.Start(t)
	port := dead.Addr().(*net.TCPAddr).Port
	dead.Stop()
	require.NoError(t, consul.Client().Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "nats", ID: "old-1", Address: "127.0.0.1", Port: port}))
	node, err := consul.Client().Agent().NodeName()
	require.NoError(t, err)
	etcd.Put("/nats/live", testbed.StartServer(t).URL())
	etcd.Put("/nats/old", dead.URL())
	etcd.Put("/nats/older\x1b", dead.HostPort())

	report, prose := runDoctor(t, exitFailure, "consul://"+consul.Addr()+"/nats", "etcd://"+etcd.Endpoint()+"/nats")
	assert.Equal(t, []doctor.Record{
		{Source: report.Sources[0].Name, Registry: "consul", ID: "old-1", Node: node},
		{Source: report.Sources[1].Name, Registry: "etcd", ID: "/nats/old"},
		{Source: report.Sources[1].Name, Registry: "etcd", ID: `/nats/older\x1b`},
	}, report.Servers[0].Records)
	assert.Contains(t, prose, `remove the Consul service ID "old-1" on node "`+node+`", the etcd key "/nats/old", the etcd key "/nats/older\x1b".`)
	assert.Contains(t, prose, `record etcd key "/nats/live"`)
}

func TestDoctorTriesARelaysFile(t *testing.T) {
	ca := testbed.NewCA(t)
	plain := testbed.StartServer(t, testbed.UserPassword("app", "s3cret"))
	secure := testbed.StartServer(t, testbed.Token("s3cret"), testbed.TLSFirst(ca.ServerConfig()))
	unused := testbed.StartSilent(t)
	records := filepath.Join(t.TempDir(), "servers.json")
	require.NoError(t, os.WriteFile(records, fmt.Appendf(nil, `[{"url": %q}, {"url": %q, "profile": "edge"}, {"url": %q, "profile": "gone"}]`,
		plain.URL(), secure.URL(), unused.URL()), 0o600))

	report, prose := runDoctor(t, exitFailure, "--config", writeConf(t, `relay {
		listen: %q, sources: %q, local_token: s3cret, user: app, password: s3cret
		profiles { edge { token: s3cret, tls { ca_file: %q, handshake_first: true } } }
	}`, plain.HostPort(), "file://"+records, ca.File()))

	require.Len(t, report.Servers, 3)
	assert.Equal(t, &doctor.Login{Method: doctor.ByPassword, User: "app"}, report.Servers[0].Login)
	assert.Equal(t, []doctor.Status{doctor.OK, doctor.OK, doctor.Failed},
		[]doctor.Status{report.Servers[0].Status, report.Servers[1].Status, report.Servers[2].Status})
	assert.Equal(t, doctor.UnknownProfile, report.Servers[2].Findings[0].Code)
	assert.Zero(t, unused.Accepted(), "the relay would not send it the default login")
	assert.Contains(t, prose, `login user "app"`)
}

func TestDoctorFileOutcomes(t *testing.T) {
	locked := testbed.StartServer(t, testbed.Token("right"), testbed.LeafPort(t))
	secure := testbed.StartServer(t, testbed.TLS(testbed.NewCA(t).ServerConfig()))
	hub := testbed.StartCluster(t, 1, testbed.LeafPort(t)).Servers()[0]
	relay := func(url, more string) string { return fmt.Sprintf("relay { url: %q, %s }", url, more) }
	leaf := func(more string) string {
		return fmt.Sprintf("%s\nleaf { remotes [ {url: %q} ] }", more, hub.LeafURL())
	}
	for name, tt := range map[string]struct {
		file  string
		flags []string
		code  int
		want  string
	}{
		"clients' own logins": {relay(locked.URL(), ""), nil, exitOK, "so none was tried"},
		"no login to lend":    {relay(locked.URL(), "local_token: s3cret"), nil, exitUnreachable, `Give "credentials"`},
		"wrong login":         {relay(locked.URL(), "local_token: a, token: s3cret, pass_login: true"), nil, exitUnreachable, "It was sent a token"},
		"unknown authority":   {relay(secure.URL(), ""), nil, exitUnreachable, `"ca_file"`},
		"relay for leaves":    {relay(hub.LeafURL(), "leaf: true"), nil, exitOK, "login ok"},
		"hub for clients":     {relay(hub.LeafURL(), ""), nil, exitUnreachable, `"leaf: true"`},
		"byte order mark":     {"\ufeff" + relay(hub.URL(), ""), nil, exitOK, "login ok"},
		"the hub's cluster":   {leaf(fmt.Sprintf("cluster {name: %q}", hub.ClusterName())), nil, exitUnreachable, "same cluster name"},
		"mistake for a relay": {relay(hub.URL(), "pasword: s3cret"), nil, exitFailure, `"pasword"`},
		"the same, capitals":  {"Relay { pasword: s3cret }", nil, exitFailure, `"pasword"`},
		"mistake for a leaf":  {leaf("port: 4222\nmax_paylod: 1"), nil, exitFailure, `natscout.conf:2`},
		"bad source":          {`relay { sources: "zk://app:s3cret@127.0.0.1/x" }`, nil, exitFailure, "natscout.conf:1"},
		"sources as well":     {leaf(""), []string{hub.URL()}, exitUsage, "either sources"},
		"login flag":          {leaf(""), []string{"--token=s3cret"}, exitUsage, "--token does not go"},
	} {
		t.Run(name, func(t *testing.T) {
			r := runEnv(t, []string{"NATS_TOKEN=right"}, append([]string{"doctor", "-c", writeConf(t, "%s", tt.file)}, tt.flags...)...)
			assert.Equal(t, tt.code, r.code)
			assert.Contains(t, strings.Join(strings.Fields(r.stdout+r.stderr), " "), tt.want)
			assert.NotContains(t, r.stdout+r.stderr, "s3cret")
		})
	}
}

func TestDoctorTriesEachRemote(t *testing.T) {
	east := testbed.StartCluster(t, 1, testbed.LeafPort(t, testbed.LeafUserPassword("edge", "s3cret"))).Servers()[0]
	west := testbed.StartCluster(t, 1, testbed.LeafPort(t, testbed.LeafUserPassword("edge", "other"))).Servers()[0]
	report, prose := runDoctor(t, exitFailure, "-c", writeConf(t, `accounts { A {} }
		leaf { remotes [ {url: "nats://edge:s3cret@%s"}, {url: "nats://edge:s3cret@%s", account: A} ] }`, east.LeafHostPort(), west.LeafHostPort()))

	assert.Equal(t, []doctor.Remote{
		{Number: 1, Account: "$G", Verdict: doctor.Healthy}, {Number: 2, Account: "A", Verdict: doctor.Unreachable},
	}, report.Remotes)
	require.Len(t, report.Servers, 2)
	assert.Equal(t, []int{1, 2, 1, 2}, []int{report.Servers[0].Remote, report.Servers[1].Remote, report.Sources[0].Remote, report.Sources[1].Remote})
	assert.Empty(t, report.Findings, "two remotes may lead to two clusters")
	assert.Regexp(t, `Remote 1: connected to 1 of 1 server\. Remote 2, for account A .* It was sent user "edge"\..* Degraded: connected to 1 of 2`, prose)
}

func TestDoctorLeavesARunningLeafNodeAlone(t *testing.T) {
	hubs := testbed.StartCluster(t, 2, testbed.LeafPort(t)).Servers()
	file := writeConf(t, `listen: "127.0.0.1:-1", server_name: edge
		leaf { remotes [ {urls: [%q, %q]} ] }`, hubs[0].LeafURL(), hubs[1].LeafURL())
	node := start(t, "leaf", "-c", file)
	local := daemonClient(t, node.loggedURL("leaf node is listening"))
	links := func() (ids []string) {
		for _, hub := range hubs {
			awaitAnswer(t, local, hub)
			z, err := hub.Leafz(new(server.LeafzOptions))
			require.NoError(t, err)
			for _, l := range z.Leafs {
				if l.Name == "edge" {
					ids = append(ids, fmt.Sprint(hub.Name(), l.ID, l.Port))
				}
			}
		}
		return ids
	}
	before := links()
	require.Len(t, before, 1)

	for range 3 {
		report, _ := runDoctor(t, exitOK, "-c", file)
		assert.Len(t, report.Servers, 2)
	}
	assert.Equal(t, before, links(), "the leaf node has kept its link")
	assert.NotRegexp(t, `(?i)loop|level=(WARN|ERROR)`, node.terminate().stderr)
}
