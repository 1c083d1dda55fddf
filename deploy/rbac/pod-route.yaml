apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeloop:pod-route"}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # For a Warning about an object that does not decode.
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeloop:pod-route"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeloop:pod-route"}
subjects:
  - {kind: ServiceAccount, name: kubeloop-node, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kubeloop:pod-route", namespace: kube-system}
rules:
  - {apiGroups: [multicluster.crd.antrea.io], resources: [gateways], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kubeloop:pod-route", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubeloop:pod-route"}
subjects:
  - {kind: ServiceAccount, name: kubeloop-node, namespace: kube-system}
