# The least that natscout needs: to list and to watch EndpointSlices in the
# namespace of the NATS Service. Here that is "nats", and the clients run in
# "default" under the service account "natscout".
apiVersion: v1
kind: ServiceAccount
metadata:
  name: natscout
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: natscout
  namespace: nats
rules:
  # Slices have generated names, so resourceNames cannot narrow this to one Service.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: natscout
  namespace: nats
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: natscout
subjects:
  - kind: ServiceAccount
    name: natscout
    namespace: default
