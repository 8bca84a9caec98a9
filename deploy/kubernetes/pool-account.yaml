# All that a coordinator needs for a pool in this namespace. The account here is for one outside the cluster.
apiVersion: v1
kind: ServiceAccount
metadata: {name: fanwave-pool}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fanwave-pool}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, get, list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fanwave-pool}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fanwave-pool}
subjects: [{kind: ServiceAccount, name: fanwave-pool}, {kind: ServiceAccount, name: fanwave-coordinator}]
