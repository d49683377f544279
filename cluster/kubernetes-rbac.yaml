# What a driver needs in its namespace: kubectl apply -f cluster/kubernetes-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: dcdask}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: dcdask}
rules:
  - {apiGroups: [kubernetes.dask.org], resources: [daskclusters], verbs: [create, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}  # only from outside the cluster
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: dcdask}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dcdask}
subjects:
  - {kind: ServiceAccount, name: dcdask}
