package main

import (
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
	"github.com/natscout/natscout/internal/testbed/kubebed"
)

// TestKubernetes holds the tests that need an API server, so that they share one.
// Whatever dials servers reads through the proxy, which lists them on loopback.
func TestKubernetes(t *testing.T) {
	cluster := kubebed.Start(t)
	server := testbed.StartServer(t, testbed.LeafPort(t))
	portOf := func(hostPort string) int { return int(netip.MustParseAddrPort(hostPort).Port()) }
	ns := cluster.Namespace(t, "nats")
	ns.PutSlice("nats", "a", map[string]int{"nats": portOf(server.HostPort()), "leafnodes": portOf(server.LeafHostPort())},
		kubebed.Endpoint{Address: "192.0.2.1", Pod: "nats-0", Zone: "z1", Node: "n1"})
	ns.PutSlice("sick", "b", map[string]int{"nats": 4222}, kubebed.Endpoint{Address: "192.0.2.2", Pod: "sick-0", NotServing: true})
	ns.Grant("lister", "list")
	ns.Grant("app", "list", "watch")
	proxied := "kubernetes+http://" + cluster.StartProxy(t) + "/nats/nats"
	direct := func(service, token string) string {
		return "kubernetes://" + cluster.Addr() + "/nats/" + service + "?cacert=" + cluster.CA().File() + "&token_file=" + kubebed.WriteFile(t, token)
	}
	app := ns.Token("app")
	testbed.Eventually(t, func() bool { return run(t, "list", direct("nats", app)).code == exitOK }, "the permission never took effect")

	t.Run("list", func(t *testing.T) {
		cert, key := cluster.CA().IssueFiles("system:serviceaccount:nats:app")
		byCertificate := "kubernetes://" + cluster.Addr() + "/nats/nats?cacert=" + cluster.CA().File() + "&cert=" + cert + "&key=" + key
		for _, source := range []string{direct("nats", app), byCertificate} {
			r := run(t, "list", source)
			assert.Equal(t, exitOK, r.code, r.stderr)
			assert.Regexp(t, `nats://192\.0\.2\.1:\d+ +listed +nats-0 +z1 +node=n1`, r.stdout)
		}
	})

	t.Run("relay and leaf files", func(t *testing.T) {
		relayFile := writeConf(t, `relay { listen: "127.0.0.1:0", sources: %q, prefer_zone: z1 }`, proxied)
		awaitAnswer(t, daemonClient(t, start(t, "relay", "-c", relayFile).loggedURL("relay is listening")), server)
		leafFile := writeConf(t, `listen: "127.0.0.1:-1", leaf { remotes [ {sources: %q} ] }`, proxied+"?port=leafnodes")
		awaitAnswer(t, daemonClient(t, start(t, "leaf", "-c", leafFile).loggedURL("leaf node is listening")), server)
		for _, file := range []string{relayFile, leafFile} {
			r := run(t, "doctor", "--timeout=30s", "-c", file)
			assert.Equal(t, exitOK, r.code, r.stdout)
		}
	})

	t.Run("sidecar", func(t *testing.T) {
		manifest, err := os.ReadFile("../../deploy/kubernetes/sidecar.yaml")
		require.NoError(t, err)
		for _, zone := range []string{"z1", ""} {
			here := strings.NewReplacer("127.0.0.1:4222", "127.0.0.1:0", "0.0.0.0:9090", "127.0.0.1:0", "$(ZONE)", zone, "kubernetes:///nats/nats", proxied)
			var args []string
			for _, m := range regexp.MustCompile(`(?m)^ +- (relay|--\S+|kubernetes:\S+)\s*$`).FindAllStringSubmatch(string(manifest), -1) {
				args = append(args, here.Replace(m[1]))
			}
			d := start(t, args...)
			d.awaitPage("/readyz", http.StatusOK, "")
			awaitAnswer(t, daemonClient(t, d.loggedURL("relay is listening")), server)
		}
	})

	t.Run("certified by another name", func(t *testing.T) {
		ca := testbed.NewCA(t)
		secure := testbed.StartServer(t, testbed.TLS(ca.ServerConfig("nats.example.test")))
		ns.PutSlice("secure", "c", map[string]int{"nats": portOf(secure.HostPort())}, kubebed.Endpoint{Address: "192.0.2.1", Pod: "secure-0"})
		source := strings.TrimSuffix(proxied, "nats") + "secure"
		report := run(t, "doctor", "--timeout=30s", "--tlsca", ca.File(), source).stdout
		assert.Contains(t, report, "secure.nats.svc")
		assert.Contains(t, report, "?tls_name=NAME")
		r := run(t, "doctor", "--timeout=30s", "--tlsca", ca.File(), source+"?tls_name=nats.example.test")
		assert.Contains(t, r.stdout, "tls ok")
	})

	t.Run("doctor", func(t *testing.T) {
		for source, wants := range map[string][]string{
			direct("nats", "hunter2"):                      {"401 Unauthorized", "Give a current token"},
			direct("nats", ns.Token("nobody")):             {`the verb "list" on endpointslices.discovery.k8s.io`, "nats:nobody", "rbac.yaml"},
			direct("sick", ns.Token("lister")):             {`the verb "watch" on endpointslices.discovery.k8s.io`, "rbac.yaml"},
			direct("nats", app) + "&port=client":           {`no port "client"`, "leafnodes (", "?port=NAME"},
			direct("typo", app):                            {`no EndpointSlice for a Service "typo"`, "Check the namespace"},
			direct("sick", app):                            {"No pod of the Service is ready"},
			"kubernetes://" + cluster.Addr() + "/a/b":      {"unknown authority", "?cacert=FILE"},
			"kubernetes+http://" + cluster.Addr() + "/a/b": {"400 Bad Request", "kubectl proxy"},
		} {
			r := run(t, "doctor", "--timeout=30s", source)
			assert.Equal(t, exitUnreachable, r.code, source)
			report := strings.Join(strings.Fields(r.stdout), " ")
			for _, want := range wants {
				assert.Equal(t, 1, strings.Count(report, want), "%q in:\n%s", want, r.stdout)
			}
			assert.NotContains(t, report, "hunter2")
		}
		r := run(t, "doctor", "kubernetes:///nats/nats")
		assert.Equal(t, exitUsage, r.code)
		assert.Contains(t, r.stderr, "not a Kubernetes pod")
	})
}
