package doctor

import (
	"crypto/x509"
	"errors"
	"net/http"
	"strings"

	"github.com/natscout/natscout/internal/kubeapi"
)

func isKubernetes(backend string) bool { return strings.HasPrefix(backend, "kubernetes") }

// kubernetesFix returns the remedy for a failure of the backend with this name,
// or "" if that is no Kubernetes backend or nothing special can be said.
func kubernetesFix(name string, err error) string {
	if _, ok := errors.AsType[*kubeapi.PortError](err); ok {
		return "Name one of those ports in the source, as in ?port=NAME. A number is the pods' port, not the Service's."
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok && isKubernetes(name) {
		return "Give the cluster's certificate authority in the source, as in ?cacert=FILE."
	}
	status, ok := errors.AsType[*kubeapi.StatusError](err)
	if !ok {
		return ""
	}
	switch status.Code {
	case http.StatusUnauthorized:
		return "Give a current token in token_file, or cert and key. In a pod, leave the host out to use its service account."
	case http.StatusForbidden:
		return "Bind that user to a Role in that namespace with list and watch on endpointslices, as deploy/kubernetes/rbac.yaml does. " +
			"If it is not the user that you expect, check the pod's serviceAccountName, or token_file."
	case http.StatusBadRequest:
		return "Check the scheme: kubernetes:// is for an API server, and kubernetes+http:// for kubectl proxy."
	case http.StatusNotFound:
		return "Check that this address is an API server of Kubernetes 1.21 or later."
	case http.StatusTooManyRequests:
		return "The API server is overloaded or starting. Clients keep their last list, and wait for as long as it asks."
	}
	return ""
}
