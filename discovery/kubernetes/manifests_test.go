package kubernetes_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery/kubernetes"
	"github.com/natscout/natscout/internal/kubeapi"
	"github.com/natscout/natscout/internal/testbed/kubebed"
)

// testManifests applies deploy/kubernetes, and lists as its sidecar would.
func (c cluster) testManifests(t *testing.T) {
	namespaces := map[string]*kubebed.Namespace{"nats": c.Namespace(t, "nats"), "default": c.Namespace(t, "default")}
	namespaces["nats"].PutSlice("nats", "a", natsPort, pod(1))
	files, err := filepath.Glob("../../deploy/kubernetes/*.yaml")
	require.NoError(t, err)
	head := regexp.MustCompile(`apiVersion: (\S+)\s+kind: (\S+)\s+metadata:\s+name: (\S+)\s+namespace: (\S+)`)
	applied := map[string][]byte{} // by kind
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		for doc := range strings.SplitSeq(string(data), "\n---") {
			m := head.FindStringSubmatch(doc)
			require.NotNil(t, m, doc)
			applied[m[2]] = c.Do(t, http.MethodPatch, namespaces[m[4]].Path(m[1], strings.ToLower(m[2])+"s/"+m[3]), doc)
		}
	}

	type rule struct{ APIGroups, Resources, Verbs []string }
	var role struct{ Rules []rule }
	require.NoError(t, json.Unmarshal(applied["Role"], &role))
	assert.Equal(t, []rule{{[]string{"discovery.k8s.io"}, []string{"endpointslices"}, []string{"list", "watch"}}}, role.Rules)

	var deployment struct {
		Metadata struct{ Namespace string }
		Spec     struct {
			Template struct {
				Spec struct {
					ServiceAccountName string
					InitContainers     []struct{ Args []string }
				}
			}
		}
	}
	require.NoError(t, json.Unmarshal(applied["Deployment"], &deployment))
	spec, home := deployment.Spec.Template.Spec, deployment.Metadata.Namespace
	require.Contains(t, spec.InitContainers[0].Args, "kubernetes:///nats/nats")
	inPod := c.inPod(accountDir(t, c.CA(), home, namespaces[home].Token(spec.ServiceAccountName)))
	f := follow(t, kubernetes.New("nats", "nats", inPod))
	f.await(url(1))
	namespaces["nats"].PutSlice("nats", "a", natsPort, pod(2))
	f.await(url(2))

	_, _, err = firstList(t, kubernetes.New(home, "nats", inPod))
	var refused *kubeapi.StatusError
	require.ErrorAs(t, err, &refused)
	assert.Equal(t, http.StatusForbidden, refused.Code, "the account may read no other namespace")
}
