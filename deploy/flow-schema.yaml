# Keeps renewals of the Lease from queueing behind other requests on a busy API server. Needs Kubernetes 1.29.
# The built-in schemas for leader election cover neither `patch` nor `list`.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: kubeloop-leader-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {namespace: kube-system, name: kubeloop}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, list, create, patch]
          namespaces: [kube-system]
