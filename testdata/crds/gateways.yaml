# Antrea's multi-cluster Gateway, without its schema. For tests and for trying things out.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gateways.multicluster.crd.antrea.io
spec:
  group: multicluster.crd.antrea.io
  names: {kind: Gateway, plural: gateways}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
