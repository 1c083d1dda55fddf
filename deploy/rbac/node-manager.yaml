apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeloop:node-manager"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # For a Warning about an object that does not decode.
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeloop:node-manager"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeloop:node-manager"}
subjects:
  - {kind: ServiceAccount, name: kubeloop-node, namespace: kube-system}
