apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeloop:nodelink"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [machine.openshift.io, cluster.k8s.io, cluster.x-k8s.io], resources: [machines], verbs: [list, watch]}
  - {apiGroups: [machine.openshift.io], resources: [machines/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeloop:nodelink"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeloop:nodelink"}
subjects:
  - {kind: ServiceAccount, name: kubeloop, namespace: kube-system}
