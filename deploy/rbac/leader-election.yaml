apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "kubeloop:leader-election", namespace: kube-system}
rules:
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubeloop], verbs: [get, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kubeloop:leader-election", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubeloop:leader-election"}
subjects:
  - {kind: ServiceAccount, name: kubeloop, namespace: kube-system}
