apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeloop:node-ipam"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  # Only the cloud modes need this.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeloop:node-ipam"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeloop:node-ipam"}
subjects:
  - {kind: ServiceAccount, name: kubeloop, namespace: kube-system}
