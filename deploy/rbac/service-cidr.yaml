apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kubeloop:service-cidr"}
rules:
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], resourceNames: [kubernetes], verbs: [list, watch, patch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs/status], resourceNames: [kubernetes], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kubeloop:service-cidr"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubeloop:service-cidr"}
subjects:
  - {kind: ServiceAccount, name: kubeloop, namespace: kube-system}
