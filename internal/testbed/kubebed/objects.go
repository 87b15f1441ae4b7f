package kubebed

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed"
)

// Do sends a request as the administrator, and returns the answer. The body is
// YAML or JSON. A PATCH is a server-side apply, which creates or replaces.
func (c *Cluster) Do(tb testing.TB, method, path, body string) []byte {
	tb.Helper()
	code, answer, err := c.request(method, path, body)
	require.NoError(tb, err)
	require.Less(tb, code, http.StatusMultipleChoices, "%s %s: %s", method, path, answer)
	return answer
}

func (c *Cluster) request(method, path, body string) (code int, answer []byte, err error) {
	kind := "application/yaml"
	switch {
	case method == http.MethodPatch:
		kind, path = "application/apply-patch+yaml", path+"?fieldManager=test&force=true&fieldValidation=Strict"
	case strings.HasPrefix(body, `{"`):
		kind = "application/json" // It is quicker to read.
	}
	ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "https://"+c.addr+path, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	req.Header.Set("Content-Type", kind)
	resp, err := c.client.Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	answer, err = io.ReadAll(resp.Body)
	return resp.StatusCode, answer, err
}

// Namespace is one test's part of a cluster.
type Namespace struct {
	Name    string
	tb      testing.TB
	cluster *Cluster
}

// Namespace creates a namespace, with a random name if name is empty.
func (c *Cluster) Namespace(tb testing.TB, name string) *Namespace {
	tb.Helper()
	if name == "" {
		name = "test-" + strings.ToLower(rand.Text()[:8])
	}
	c.Do(tb, http.MethodPatch, "/api/v1/namespaces/"+name, "{apiVersion: v1, kind: Namespace, metadata: {name: "+name+"}}")
	return &Namespace{Name: name, tb: tb, cluster: c}
}

// Path returns the path of a resource in an API version, such as "v1" or "apps/v1".
func (n *Namespace) Path(apiVersion, resource string) string {
	root := "/api/"
	if strings.Contains(apiVersion, "/") {
		root = "/apis/"
	}
	return root + apiVersion + "/namespaces/" + n.Name + "/" + resource
}

// Apply creates or replaces an object. fields are its other fields, as they
// would stand within braces in YAML, and each label is "key: value".
func (n *Namespace) Apply(apiVersion, kind, name, fields string, labels ...string) {
	n.tb.Helper()
	n.cluster.Do(n.tb, http.MethodPatch, n.Path(apiVersion, strings.ToLower(kind)+"s/"+name),
		fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, labels: {%s}}, %s}", apiVersion, kind, name, strings.Join(labels, ", "), fields))
}

// Token returns a new token of a service account, which it creates if need be.
func (n *Namespace) Token(account string) string {
	n.tb.Helper()
	n.Apply("v1", "ServiceAccount", account, "")
	var answer struct{ Status struct{ Token string } }
	require.NoError(n.tb, json.Unmarshal(n.cluster.Do(n.tb, http.MethodPost, n.Path("v1", "serviceaccounts/"+account+"/token"), "spec: {}"), &answer))
	return answer.Status.Token
}

// Grant lets a service account use these verbs on EndpointSlices, and no others.
// It takes effect a moment later.
func (n *Namespace) Grant(account string, verbs ...string) {
	n.tb.Helper()
	const rbac = "rbac.authorization.k8s.io"
	n.Apply(rbac+"/v1", "Role", account,
		fmt.Sprintf("rules: [{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [%s]}]", strings.Join(verbs, ", ")))
	n.Apply(rbac+"/v1", "RoleBinding", account,
		fmt.Sprintf("roleRef: {apiGroup: %s, kind: Role, name: %s}, subjects: [{kind: ServiceAccount, name: %[2]s, namespace: %s}]", rbac, account, n.Name))
}

// Endpoint is one entry of a slice. The API server refuses a loopback address.
type Endpoint struct {
	Address, Pod, Zone, Node string
	NotServing, Terminating  bool
}

// PutSlice creates or replaces one slice of a Service, with TCP ports by name.
// Its address family is that of the first endpoint, and cannot change.
func (n *Namespace) PutSlice(service, name string, ports map[string]int, endpoints ...Endpoint) {
	n.tb.Helper()
	type object = map[string]any
	family, portList, list := "IPv4", []object{}, []object{}
	if len(endpoints) > 0 && netip.MustParseAddr(endpoints[0].Address).Is6() {
		family = "IPv6"
	}
	for name, number := range ports {
		portList = append(portList, object{"name": name, "port": number})
	}
	for _, e := range endpoints {
		entry := object{
			"addresses":  []string{e.Address},
			"conditions": object{"ready": !e.NotServing && !e.Terminating, "serving": !e.NotServing, "terminating": e.Terminating},
			"targetRef":  object{"kind": "Pod", "name": e.Pod},
			"zone":       e.Zone,
		}
		if e.Node != "" {
			entry["nodeName"] = e.Node
		}
		list = append(list, entry)
	}
	body, err := json.Marshal(object{
		"metadata":    object{"name": name, "labels": object{"kubernetes.io/service-name": service}},
		"addressType": family, "ports": portList, "endpoints": list,
	})
	require.NoError(n.tb, err)
	code, answer, err := n.cluster.request(http.MethodPut, n.slices()+"/"+name, string(body))
	require.NoError(n.tb, err)
	if code == http.StatusNotFound {
		n.cluster.Do(n.tb, http.MethodPost, n.slices(), string(body))
		return
	}
	require.Equal(n.tb, http.StatusOK, code, "%s", answer)
}

// DeleteSlice deletes a slice.
func (n *Namespace) DeleteSlice(name string) {
	n.tb.Helper()
	n.cluster.Do(n.tb, http.MethodDelete, n.slices()+"/"+name, "")
}

// DeleteSlices deletes every slice.
func (n *Namespace) DeleteSlices() {
	n.tb.Helper()
	n.cluster.Do(n.tb, http.MethodDelete, n.slices(), "")
}

func (n *Namespace) slices() string { return n.Path("discovery.k8s.io/v1", "endpointslices") }
