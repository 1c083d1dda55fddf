# What --shards=8, or fewer, needs beside the other roles. The kustomization leaves it out.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kubeloop:shards", namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, patch]
    resourceNames:
      - kubeloop-leader
      - kubeloop-seat-0
      - kubeloop-seat-1
      - kubeloop-seat-2
      - kubeloop-seat-3
      - kubeloop-seat-4
      - kubeloop-seat-5
      - kubeloop-seat-6
      - kubeloop-seat-7
      - kubeloop-shard-0
      - kubeloop-shard-1
      - kubeloop-shard-2
      - kubeloop-shard-3
      - kubeloop-shard-4
      - kubeloop-shard-5
      - kubeloop-shard-6
      - kubeloop-shard-7
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kubeloop:shards", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubeloop:shards"}
subjects:
  - {kind: ServiceAccount, name: kubeloop, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeloop:shards"}
rules:
  # nodelink asks the server about a Node that another replica may have linked.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeloop:shards"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeloop:shards"}
subjects:
  - {kind: ServiceAccount, name: kubeloop, namespace: kube-system}
